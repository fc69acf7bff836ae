description: Whisper base
checkpoint: openai/whisper-base
task: transcription
data: openslr/librispeech_asr:clean:validation
