description: CDL_uni, 150 epochs on TinyImageNet
extend: ce-tinyimagenet-150ep
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
