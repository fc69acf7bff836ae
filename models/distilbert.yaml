description: DistilBERT, tuned on SST-2
checkpoint: distilbert/distilbert-base-uncased-finetuned-sst-2-english
task: text-classification
data: stanfordnlp/sst2::validation
