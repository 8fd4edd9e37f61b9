description: Cross-entropy on CIFAR-100 as in the CDL paper's table 2
extend: ce-cifar100-150ep
arch: preact_resnet34_small  # the paper's ResNet-34; pre-activation is our choice, after OCCE
epochs: 200  # supplement
schedule: {milestones: [60, 120, 160], factor: 0.2}  # supplement
