description: GPT-2, 124M
checkpoint: openai-community/gpt2
task: perplexity
data: Salesforce/wikitext:wikitext-2-raw-v1:validation
