description: CDL_self, 150 epochs on TinyImageNet
extend: cdl-uni-tinyimagenet-150ep
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
