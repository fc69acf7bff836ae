description: Whisper tiny
checkpoint: openai/whisper-tiny
task: transcription
data: openslr/librispeech_asr:clean:validation
