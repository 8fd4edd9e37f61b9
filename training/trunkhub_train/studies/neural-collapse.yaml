description: "CDL paper: NC1 to NC4 over training, on CIFAR-100"
recipe: ce-cifar100-150ep
overrides: {validation.every: 2}
rows:
  ce: {}
  ls: {overrides: {method: ls}}
  cdl-uni: {overrides: {cdl: uni}}
  cdl-self: {overrides: {cdl: self}}
measures:
  top-1: {protocol: classify}
  NC1: {protocol: geometry, metric: nc1, options: &train {split: train}}
  NC2: {protocol: geometry, metric: nc2, options: *train}
  NC3: {protocol: geometry, metric: nc3, options: *train}
  NC4: {protocol: geometry, metric: nc4, options: *train}
curves: [train/nc1, train/nc2, train/nc3, train/nc4]
