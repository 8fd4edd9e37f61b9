description: The domain-generalisation setting on PACS; choose a method, and ::test_domain in DATA
# "Supplement" is the CDL supplement's section B5, which uses the DeepDG toolkit.
init: resnet18.tv_in1k  # DeepDG starts from torchvision's ImageNet weights
image_size: 224  # supplement
crop_pct: 1  # DeepDG
epochs: 70  # supplement; an epoch here is one pass, where DeepDG's is 100 steps
batch_size: 192  # the supplement's 64, for each of three source domains as in DeepDG
method: erm
augment:
  scale: [0.7, 1]  # DeepDG
  jitter: 1  # DeepDG
  brightness: 0.3  # DeepDG
  contrast: 0.3  # DeepDG
  saturation: 0.3  # DeepDG
  hue: 0.3  # DeepDG
  greyscale: 0.1  # DeepDG
optimizer:
  name: sgd  # supplement
  lr: 0.01  # supplement
  momentum: 0.9  # supplement
  weight_decay: 1e-4  # supplement
  nesterov: true  # DeepDG
  decay_biases: true  # our choice: what plain SGD does
schedule: cosine  # supplement
validation: {hold_out: 0.1, every: 1, keep: best}  # supplement: by source validation images
