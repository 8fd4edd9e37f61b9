description: Cross-entropy on TinyImageNet as in the CDL paper's table 2
extend: ce-cifar100-200ep
image_size: 64  # supplement, table 1
augment: {padding: 8}  # our choice: the same fraction of the side as on CIFAR-100
