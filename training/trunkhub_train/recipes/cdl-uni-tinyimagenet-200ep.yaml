description: CDL_uni, 200 epochs on TinyImageNet
extend: ce-tinyimagenet-200ep
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
