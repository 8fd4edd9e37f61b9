description: CDL_self, 200 epochs on TinyImageNet
extend: cdl-uni-tinyimagenet-200ep
cdl: {name: self, alpha: 0.5, tau: 1}  # supplement, figure 6
