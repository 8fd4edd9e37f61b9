description: Cross-entropy, DeiT-S on ImageNet without Mixup and CutMix
# The CDL paper trains DeiT-S without Mixup and CutMix. The rest is our choice, after DeiT's recipe.
arch: deit_small_patch16_224  # CDL supplement, table 2
model_args: {drop_path_rate: 0.1}  # our choice
image_size: 224  # CDL supplement, table 1
epochs: 300  # our choice
batch_size: 1024  # our choice
method: ce
augment: {scale: [0.08, 1], randaugment: rand-m9-mstd0.5-inc1, erase: 0.25}  # our choice
optimizer: {name: adamw, lr: 5e-4, lr_batch: 512, weight_decay: 0.05}  # our choice
schedule: {name: cosine, warmup_epochs: 5, min_lr_ratio: 0.01}  # our choice
validation: {keep: last}  # our choice; about 10,000 training images are held out to watch
