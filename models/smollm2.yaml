description: SmolLM2, 135M
checkpoint: HuggingFaceTB/SmolLM2-135M
task: perplexity
data: Salesforce/wikitext:wikitext-2-raw-v1:validation
