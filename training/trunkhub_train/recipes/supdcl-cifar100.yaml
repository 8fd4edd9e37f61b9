description: SupDCL's ablation setting, ResNet-18 on CIFAR-100
# "Paper" is SupDCL's section 5. evidence/README.md gives the reasons for our readings.
arch: resnet18_small  # paper; the small-image stem is our choice
image_size: 32  # the data's
epochs: 1000  # our reading: section 4 gives this length in general, and none for CIFAR-100
batch_size: 256  # paper
method:
  name: supdcl
  embedding_size: 128  # paper
  projector_width: 512  # our choice
  reduction: mean  # our reading: the paper's SGD cannot take the gradient of the sums
  inv: 1  # paper
  decorr: 0.04  # our choice: the paper's weight at 1024 dimensions
  ortho: 0.001  # our reading of figure 4b; the set-up fixes 0.1
  corr: 1  # paper
augment: {scale: [0.2, 1], jitter: 0.8, greyscale: 0.2}  # our choice: Barlow Twins' without blur
optimizer: {name: sgd, lr: 0.03, momentum: 0.9, weight_decay: 5e-4}  # paper
schedule: {name: cosine, warmup_epochs: 10}  # paper
validation: {hold_out: 0, keep: last}  # our choice: all 50,000 images train
