description: Whisper small
checkpoint: openai/whisper-small
task: transcription
data: openslr/librispeech_asr:clean:validation
