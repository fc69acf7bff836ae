# Encode at least 15 s of Whisper's 30 s window.
steps:
  - step: trim-audio
