description: SupDCL-2048, ResNet-50 on ImageNet for 1000 epochs
extend: _imagenet-supdcl
method: {embedding_size: 2048, decorr: 0.02}  # paper
