description: Fine-tune a pretrained model on your images with cross-entropy
init: resnet18.a1_in1k  # any MODEL
# The three nulls below go by the kind of backbone. docs/training.md has their values and reasons.
freeze: null
optimizer: {name: adamw, lr: 0.003, backbone_lr_scale: null, layer_decay: null, weight_decay: 0.05}
# With BatchNorm statistics from a few hundred images, fine-tuning leaves unseen classes worse than
# the pretrained model has them; with the pretrained ones, better.
freeze_norms: true
cached_views: 3
init_weight: auto
epochs: null  # 10, or up to 50 if that makes fewer than 100 steps
batch_size: null  # 16 to 128, by the size of the data
method: ce
augment: {scale: [0.35, 1], jitter: 0.5, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0}
schedule: {name: cosine, warmup_epochs: 1}
validation: {budget: 0.1}
