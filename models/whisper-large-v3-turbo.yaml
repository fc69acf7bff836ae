description: Whisper large-v3-turbo
checkpoint: openai/whisper-large-v3-turbo
task: transcription
data: openslr/librispeech_asr:clean:validation
