description: Cross-entropy on small images, in minutes on a CPU
# Our choices throughout. Every small recipe extends this one, so all share network and optimiser.
arch: resnet18
model_args: {channels: [32, 64, 128, 256], layers: [1, 1, 1, 1]}
image_size: 32
epochs: 50
batch_size: 128
method: ce
augment: {scale: [0.4, 1], jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0, hue: 0}
optimizer: {name: adamw, lr: 0.004, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 2}
