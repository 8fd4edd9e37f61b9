description: CDL_uni, ResNet-101 on ImageNet
extend: ce-resnet101-in1k
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
