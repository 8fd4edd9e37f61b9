description: The ImageNet recipe's optimiser, loss weights and heads on a small network, on a CPU
recipe: supdcl2048-in1k
seeds: [0]
overrides:
  arch: resnet18
  model_args: {stem_type: deep, stem_width: 16, channels: [32, 96, 256, 256], layers: [0, 1, 1, 0], block_reduce_first: 2, zero_init_last: false}
  image_size: 32
  batch_size: 256
  epochs: 10
  precision: bf16
  augment: {scale: [0.2, 1], blur: [0, 0]}  # for images of 32 px
  schedule.warmup_epochs: 1
  validation: {hold_out: 0.2, every: 1}
rows:
  supdcl: {}
measures:
  k-NN: {protocol: training, metric: val/knn}
  PC-ID: {protocol: training, metric: val/pc_id}
curves: [loss, loss/corr, val/knn, val/pc_id]
