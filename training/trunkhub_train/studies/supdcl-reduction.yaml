description: "Which reading of SupDCL's CIFAR-100 setting trains? Its SGD on a small network, on a CPU"
# It scores validation images alone, as its outcome chose the recipe's reduction.
recipe: supdcl-cifar100
seeds: [0]
overrides:
  arch: resnet18
  model_args: {stem_type: deep, stem_width: 16, channels: [32, 96, 256, 256], layers: [0, 1, 1, 0], block_reduce_first: 2, zero_init_last: false}
  epochs: 16
  precision: bf16
  schedule.warmup_epochs: 1
  validation: {hold_out: 0.2, every: 4}
rows:
  sum: {overrides: {method.reduction: sum}}
  mean: {}
  sum, decorr 0.3: {overrides: {method: {reduction: sum, decorr: 0.3}}}
  mean, decorr 0.3: {overrides: {method.decorr: 0.3}}
  ce: {overrides: {method: ce}}
measures:
  probe top-1: {protocol: linear, options: {split: val}}
  k-NN: {protocol: training, metric: val/knn}
  PC-ID: {protocol: training, metric: val/pc_id}
  aggregator rank: {protocol: training, metric: train/aggregator_rank}
