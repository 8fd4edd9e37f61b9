description: CDL_uni, DeiT-S on ImageNet
extend: ce-deit-s-in1k
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
