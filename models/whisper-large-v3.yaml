description: Whisper large-v3
checkpoint: openai/whisper-large-v3
task: transcription
data: openslr/librispeech_asr:clean:validation
