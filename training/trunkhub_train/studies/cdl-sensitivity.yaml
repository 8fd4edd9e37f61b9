description: "CDL supplement, figure 6: gamma, network size, alpha and tau on CIFAR-100"
# The values are our choice; the figure's own could not be read. It names no networks either: the
# size rows are plain ResNets of four depths, and pair with each other, not with the first row.
recipe: ce-cifar100-150ep
seeds: [0, 1, 2, 3, 4]
rows:
  ce: {}
  uni: {overrides: {cdl: uni}, vary: {cdl.gamma: [0.1, 0.2, 0.5, 1, 2]}}
  alpha: {overrides: {cdl: self}, vary: {cdl.alpha: [0.25, 0.5, 0.75, 1]}}
  tau: {overrides: {cdl: self}, vary: {cdl.tau: [0.5, 2, 4]}}
  size: {vary: &sizes {arch: [resnet18_small, resnet34_small, resnet50_small, resnet101_small]}}
  size+cdl: {against: size, overrides: {cdl: uni}, vary: *sizes}
measures:
  top-1: {protocol: classify}
