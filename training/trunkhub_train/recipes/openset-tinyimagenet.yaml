description: The open-set setting on TinyImageNet; choose a method, and known classes in DATA
extend: openset-cifar100
image_size: 64  # ARPL
optimizer: {name: adam, lr: 1e-3, weight_decay: 0}  # ARPL; no decay is our choice
