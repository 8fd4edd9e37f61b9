description: CDL_uni, ResNet-50 on ImageNet
extend: ce-resnet50-in1k
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
