description: Cross-entropy, ResNet-50 on ImageNet; the baseline of the CDL recipes
# The CDL supplement gives no ImageNet settings. These are the usual ones for its 250 epochs.
arch: resnet50  # CDL supplement, table 2
image_size: 224  # CDL supplement, table 1
epochs: 250  # our choice, after the paper's neural-collapse run
batch_size: 256  # our choice
method: ce
augment: {scale: [0.08, 1], flip: 0.5}  # our choice
optimizer: {name: sgd, lr: 0.1, lr_batch: 256, weight_decay: 1e-4, decay_biases: true}  # our choice
schedule: {name: step, milestones: [75, 150, 225], factor: 0.1}  # our choice
validation: {keep: last}  # our choice; about 10,000 training images are held out to watch
