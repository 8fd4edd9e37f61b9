description: CDL_self, ResNet-50 on ImageNet
extend: cdl-uni-resnet50-in1k
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
