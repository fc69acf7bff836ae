description: ViT base, tuned on ImageNet
checkpoint: google/vit-base-patch16-224
task: image-classification
data: benjamin-paine/imagenet-1k-256x256::validation
