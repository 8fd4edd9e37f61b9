description: "SupDCL, table 2 and figure 4: each loss's part, on CIFAR-100"
# The paper does not give its decorrelation weight here, so the recipe's is our choice.
recipe: supdcl-cifar100
rows:
  supdcl: {paper: {in domain: 74.2}}
  no-supervision: {overrides: {method: {ortho: 0, corr: 0}}, paper: {in domain: 41.3}}
  no-inv: {overrides: {method: {inv: 0, ortho: 0}}, paper: {in domain: 72.9}}  # as its table ticks
  no-decorr: {overrides: {method.decorr: 0}, paper: {in domain: 73.3}}
  no-ortho: {overrides: {method.ortho: 0}, paper: {in domain: 73.6}}
  # Figure 4c gives no weight. At 58 cross-entropy pulls on the features as hard as class correlation
  # does at the first step. At 1 the row would compare strengths of supervision, not losses.
  cross-entropy: {overrides: {method: {class_loss: cross_entropy, corr: 58}}}
  decorr: {vary: {method.decorr: [0.005, 0.01, 0.1, 0.3]}}
  ortho: {vary: {method.ortho: [0.0001, 0.01, 0.1]}}
measures:
  in domain: {protocol: linear}
  out of domain: {protocol: transfer, data: cifar10}  # our choice of data
  PC-ID: {protocol: geometry, metric: pc_id}
  aggregator rank: {protocol: training, metric: train/aggregator_rank}
paper_data: [100, 50000]
