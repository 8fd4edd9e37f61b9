description: SupDCL-1024, ResNet-50 on ImageNet for 1000 epochs
extend: _imagenet-supdcl
method: {embedding_size: 1024, decorr: 0.04}  # paper
