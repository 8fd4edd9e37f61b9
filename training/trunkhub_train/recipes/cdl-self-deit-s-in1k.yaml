description: CDL_self, DeiT-S on ImageNet
extend: cdl-uni-deit-s-in1k
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
