description: Cross-entropy on all of Fashion-MNIST
# The recipe of the bundled resnet18.ce_fashion_mnist. Our choices throughout.
extend: ce-tiny
model_args: {channels: [32, 96, 192, 192], layers: [1, 1, 1, 0]}
epochs: 8
precision: auto
augment: {crop: padded, padding: 1, padding_mode: zero, flip: 0, jitter: 0}
schedule: {warmup_epochs: 0.5}
validation: {hold_out: 0, every: 1}
log_every: 200
