format: 1
description: Refine a pretrained model on your images with cross-entropy and CDL_uni
arch: null
model_args: {}
init: run/model
freeze: 0.6
freeze_norms: true
image_size: null
crop_pct: null
epochs: 4
batch_size: 16
micro_batch_size: null
seed: 0
method: {name: ce}
cdl: {name: uni, gamma: 1.0, alpha: 0.5, tau: 1.0, head_weight: 1.0}
augment:
  crop: resized
  scale: [0.35, 1.0]
  ratio: [0.75, 1.3333333333333333]
  padding: 4
  padding_mode: reflect
  interpolation: bicubic
  flip: 0.5
  randaugment: null
  jitter: 0.5
  brightness: 0.3
  contrast: 0.3
  saturation: 0.2
  hue: 0.0
  greyscale: 0.0
  blur: [0.0, 0.0]
  blur_sigma: [0.1, 2.0]
  solarize: [0.0, 0.0]
  erase: 0.0
mixup: {alpha: 0.0, cutmix_alpha: 0.0, probability: 1.0}
optimizer: {name: adamw, lr: 0.003, lr_batch: null, bias_lr: null, backbone_lr_scale: 0.3,
  classifier_lr_scale: 1.0, weight_decay: 0.05, decay_biases: false, momentum: 0.9,
  nesterov: false, clip: null}
schedule:
  name: cosine
  warmup_epochs: 1.0
  floor: 0.0
  milestones: []
  factor: 0.1
validation: {hold_out: 0.0, every: 1, release: best}
ema: null
device: auto
precision: auto
compile: false
workers: null
checkpoint_every: 2
log_every: 50
trackers: []
max_unreadable: 0.01
max_bad_steps: 25
