description: Few-shot pretraining of WideResNet-28-10; DATA is cub-fewshot::classes=base
# "Supplement" is the CDL supplement's section B4.
arch: wrn28_10  # supplement
image_size: 84  # supplement, table 1
epochs: 300  # supplement
batch_size: 128  # supplement
method: ce
augment: {scale: [0.08, 1], flip: 0.5}  # our choice
optimizer:
  name: sgd  # supplement
  lr: 0.1  # supplement
  momentum: 0.9  # supplement
  weight_decay: 1e-4  # our choice: the supplement's value elsewhere
  decay_biases: true  # our choice: what plain SGD does
schedule: {name: step, milestones: [200, 250], factor: 0.1}  # supplement
validation: {hold_out: 0, keep: last}  # our choice: with ::test_size=0 all base images train
