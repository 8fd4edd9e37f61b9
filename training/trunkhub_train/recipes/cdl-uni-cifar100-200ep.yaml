description: CDL_uni, 200 epochs on CIFAR-100
extend: ce-cifar100-200ep
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
