description: Refine a pretrained model on your images with cross-entropy
# Our choices throughout. docs/evidence-trials.md has the trials behind them.
init: resnet18.a1_in1k  # any MODEL
freeze: 0.6  # of a ResNet-18, all up to its second stage: a step takes 0.6 of the time
freeze_norms: true  # statistics from a few hundred images spoil the features of other classes
epochs: null  # 10, or up to 50 if that makes fewer than 100 steps
batch_size: null  # 16 to 128, by the size of the data
method: ce
augment: {scale: [0.35, 1], jitter: 0.5, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0}
optimizer: {name: adamw, lr: 0.003, backbone_lr_scale: 0.3, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 1}
