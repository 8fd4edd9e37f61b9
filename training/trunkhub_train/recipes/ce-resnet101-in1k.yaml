description: Cross-entropy, ResNet-101 on ImageNet
extend: ce-resnet50-in1k
arch: resnet101  # CDL supplement, table 2
