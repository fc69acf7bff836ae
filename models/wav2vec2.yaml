description: An English CTC transcriber
checkpoint: facebook/wav2vec2-base-960h
task: transcription
data: openslr/librispeech_asr:clean:validation
