description: DistilGPT2, 82M
checkpoint: distilbert/distilgpt2
task: perplexity
data: Salesforce/wikitext:wikitext-2-raw-v1:validation
