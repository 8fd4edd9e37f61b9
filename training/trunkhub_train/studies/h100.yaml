description: ResNet-18 on half of CIFAR-100, for one GPU; SupDCL against a matched and a weak baseline
# 15.5 million images a seed on 5,000 training images. Its data and measures are cpu-balance's.
extend: cpu-balance
recipe: supdcl-cifar100
overrides: {validation.every: 1000}
rows:
  ce, matched: {overrides: {method: ce, epochs: 600, optimizer.lr: 0.1}}
  ce, crop and flip:
    overrides: {method: ce, epochs: 100, optimizer.lr: 0.1, augment: {crop: padded, jitter: 0, greyscale: 0}}
  supcon: {overrides: {epochs: 300, method: supcon, optimizer.lr: 0.1}}
  supdcl, SGD: {overrides: {epochs: 300}}
  supdcl, AdamW:
    overrides: {epochs: 300, optimizer: {name: adamw, lr: 0.002, weight_decay: 0.05}}
    vary: {method.corr: [2, 25]}
