description: The open-set setting on CIFAR-100; choose a method, and known classes in DATA
extend: openset-svhn
arch: resnet18_small  # CDL supplement, B3; the small-image stem is our choice
