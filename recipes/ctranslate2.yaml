# Whisper in CTranslate2, with 8-bit weights.
steps:
  - step: ctranslate2
    compute_type: int8
