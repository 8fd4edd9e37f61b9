description: Cross-entropy on CIFAR-100 as in the CDL paper's table 1
# "Supplement" is the CDL supplement's section B2, and "OCCE" the same authors' earlier code.
arch: preact_resnet18_small  # OCCE
image_size: 32  # supplement
epochs: 150  # supplement
batch_size: 128  # supplement
method: ce
augment: {crop: padded, padding: 4, padding_mode: reflect, flip: 0.5}  # OCCE
optimizer:
  name: sgd  # supplement
  lr: 0.1  # supplement
  momentum: 0.9  # supplement
  weight_decay: 1e-4  # supplement
  decay_biases: true  # our choice: what plain SGD does
schedule: {name: step, milestones: [50, 100], factor: 0.1}  # supplement
validation: {hold_out: 0, keep: last}  # our choice: all images train
