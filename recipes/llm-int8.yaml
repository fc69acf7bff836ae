# LLM.int8() in every block, by bitsandbytes.
steps:
  - step: llm-int8
