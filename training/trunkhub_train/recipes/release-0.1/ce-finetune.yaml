# As an earlier release had it, for the runs that began with it.
description: Fine-tune a pretrained model on your images with cross-entropy
init: resnet18.a1_in1k
freeze: 0.6
freeze_norms: true
epochs: null
batch_size: null
method: ce
augment: {scale: [0.35, 1], jitter: 0.5, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0}
optimizer: {name: adamw, lr: 0.003, backbone_lr_scale: 0.3, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 1}
