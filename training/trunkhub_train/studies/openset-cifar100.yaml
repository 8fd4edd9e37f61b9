description: "CDL paper: open-set recognition on CIFAR-100, 50 known classes"
extend: openset-svhn
recipe: openset-cifar100
train_on: "{data}::classes=0::2"  # our choice: the paper's split is not published
seeds: [0, 1, 2]
folds: {}
