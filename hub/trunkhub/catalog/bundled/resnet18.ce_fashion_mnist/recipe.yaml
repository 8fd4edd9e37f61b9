format: 1
description: Cross-entropy on all of Fashion-MNIST
arch: resnet18
model_args:
  stem_type: deep
  stem_width: 16
  channels: [32, 96, 192, 192]
  layers: [1, 1, 1, 0]
  block_reduce_first: 2
  zero_init_last: false
init: null
freeze: 0.0
freeze_norms: false
image_size: 32
crop_pct: null
epochs: 8
batch_size: 128
micro_batch_size: null
seed: 0
method: {name: ce}
cdl: {name: none, gamma: 1.0, alpha: 0.5, tau: 1.0, head_weight: 1.0}
augment:
  crop: padded
  scale: [0.4, 1.0]
  ratio: [0.75, 1.3333333333333333]
  padding: 1
  padding_mode: zero
  interpolation: bicubic
  flip: 0.0
  randaugment: null
  jitter: 0.0
  brightness: 0.4
  contrast: 0.4
  saturation: 0.0
  hue: 0.0
  greyscale: 0.0
  blur: [0.0, 0.0]
  blur_sigma: [0.1, 2.0]
  solarize: [0.0, 0.0]
  erase: 0.0
mixup: {alpha: 0.0, cutmix_alpha: 0.0, probability: 1.0}
optimizer: {name: adamw, lr: 0.004, lr_batch: null, bias_lr: null, backbone_lr_scale: 1.0,
  classifier_lr_scale: 1.0, weight_decay: 0.05, decay_biases: false, momentum: 0.9,
  nesterov: false, clip: null}
schedule:
  name: cosine
  warmup_epochs: 0.5
  floor: 0.0
  milestones: []
  factor: 0.1
validation: {hold_out: 0.0, every: 1, release: best}
ema: null
device: auto
precision: auto
compile: false
workers: null
checkpoint_every: null
log_every: 200
trackers: []
max_unreadable: 0.01
max_bad_steps: 25
