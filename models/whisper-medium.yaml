description: Whisper medium
checkpoint: openai/whisper-medium
task: transcription
data: openslr/librispeech_asr:clean:validation
