description: Cross-entropy on small images, in minutes on a CPU
# Our choices throughout. Every small recipe extends this one, so all share network and optimiser.
# They were tuned with one seed on half of CIFAR-100's classes, where small differences are noise.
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
epochs: 50  # twice as many add at most 1.5 points to the mean of seen and unseen probe top-1
batch_size: 128  # 64, with gentler crops and an lr of 0.003, transfers no better
method: ce
precision: fp32  # so that a seed gives the same run with and without a CPU's bf16
# Stronger crops and colour changes suit cross-entropy in domain, but can cost much in transfer,
# and lower SupDCL's accuracy.
augment: {scale: [0.4, 1], jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0, hue: 0}
# An lr of 0.0015 or 0.012 is no better, and SGD is about level.
optimizer: {name: adamw, lr: 0.004, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 1}
