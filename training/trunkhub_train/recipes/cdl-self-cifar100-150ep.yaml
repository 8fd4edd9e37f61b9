description: CDL_self, 150 epochs on CIFAR-100
extend: cdl-uni-cifar100-150ep
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
