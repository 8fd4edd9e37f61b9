description: CDL_self, ResNet-101 on ImageNet
extend: cdl-uni-resnet101-in1k
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
