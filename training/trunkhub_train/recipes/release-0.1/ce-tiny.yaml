# As an earlier release had it, for the runs that began with it.
description: Cross-entropy on small images, in minutes on a CPU
arch: resnet18
model_args:
  stem_type: deep
  stem_width: 16
  channels: [32, 96, 256, 256]
  layers: [0, 1, 1, 0]
  block_reduce_first: 2
  zero_init_last: false
image_size: 32
epochs: 50
batch_size: 128
method: ce
augment: {scale: [0.4, 1], jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0, hue: 0}
optimizer: {name: adamw, lr: 0.004, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 1}
