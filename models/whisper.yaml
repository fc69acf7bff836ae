description: The smallest Whisper
checkpoint: openai/whisper-tiny
task: transcription
data: openslr/librispeech_asr:clean:validation
