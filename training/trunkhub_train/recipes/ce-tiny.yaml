description: Cross-entropy on small images, in minutes on a CPU
# Our choices throughout. Every small recipe extends this one, so all share network and optimiser.
# docs/evidence-trials.md has the trials behind them.
arch: resnet18
# timm's stem already shrinks 32 px to 8, so two stages suffice, and its three 3 x 3 convolutions
# keep more of a small image than one 7 x 7. So shallow a network cannot spare the blocks that timm
# would start at zero.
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
