# "Paper" is SupDCL's section 5. It follows Barlow Twins, whose code fills in what it leaves out.
arch: resnet50  # paper
image_size: 224  # Barlow Twins
epochs: 1000  # paper
batch_size: 2048  # paper
method:
  name: supdcl
  projector_layers: 3  # paper
  aggregator_layers: 3  # paper
  projector_width: null  # our choice: as wide as the embedding, as in Barlow Twins
  aggregator_width: null  # our choice, likewise
  inv: 1  # paper
  ortho: 0.1  # paper
  corr: 1  # paper
augment:
  scale: [0.08, 1]  # Barlow Twins
  jitter: 0.8  # Barlow Twins
  brightness: 0.4  # Barlow Twins
  contrast: 0.4  # Barlow Twins
  saturation: 0.2  # Barlow Twins
  hue: 0.1  # Barlow Twins
  greyscale: 0.2  # Barlow Twins
  blur: [1.0, 0.1]  # Barlow Twins
  solarize: [0.0, 0.2]  # Barlow Twins
optimizer:
  name: lars  # paper
  lr: 0.2  # paper
  lr_batch: 256  # Barlow Twins
  weight_decay: 1.5e-6  # paper
  # Barlow Twins has 0.0048, but its code divides the gradient by the number of GPUs, and LARS does
  # not rescale biases. Our gradient is exact, so this is 0.0048 over the paper's four GPUs.
  bias_lr: 0.0012  # our choice
schedule:
  name: cosine  # paper
  warmup_epochs: 10  # paper
  min_lr_ratio: 0.001  # Barlow Twins
validation: {keep: last}  # our choice; about 10,000 training images are held out to watch
