description: "CDL paper: NC1 to NC4 over training, for ResNet-50 on ImageNet"
extend: neural-collapse
recipe: ce-resnet50-in1k
seeds: [0]
overrides: {validation.every: 5}
