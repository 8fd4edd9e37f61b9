format: 1
description: SupDCL on small images, in minutes on a CPU
arch: resnet18
model_args:
  channels: [8, 8, 16, 16]
  layers: [1, 1, 1, 1]
  zero_init_last: false
  stem_type: deep
  stem_width: 4
init: null
freeze: 0.0
freeze_norms: false
image_size: 32
crop_pct: null
epochs: 2
batch_size: 8
micro_batch_size: null
seed: 0
method: {name: supdcl, embedding_size: 8, projector_width: 8, projector_layers: 3,
  inv: 1.0, decorr: 0.1, ortho: 0.001, corr: 10.0, balance: true, decorrelate: across,
  class_loss: correlation, space: embedding, aggregator_layers: 3, aggregator_width: null,
  aggregator_linear: false}
cdl: {name: self, gamma: 1.0, alpha: 0.5, tau: 1.0, head_weight: 40.0}
augment:
  crop: resized
  scale: [0.4, 1.0]
  ratio: [0.75, 1.3333333333333333]
  padding: 4
  padding_mode: reflect
  interpolation: bicubic
  flip: 0.5
  randaugment: null
  jitter: 0.8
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
  classifier_lr_scale: 5.0, weight_decay: 0.05, decay_biases: false, momentum: 0.9,
  nesterov: false, clip: null}
schedule:
  name: cosine
  warmup_epochs: 1.0
  floor: 0.0
  milestones: []
  factor: 0.1
validation: {hold_out: 0.0, every: 1, release: best}
ema: null
device: cpu
precision: auto
compile: false
workers: null
checkpoint_every: 2
log_every: 50
trackers: []
max_unreadable: 0.01
max_bad_steps: 25
