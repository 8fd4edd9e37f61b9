description: CDL_self, 200 epochs on CIFAR-100
extend: cdl-uni-cifar100-200ep
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
