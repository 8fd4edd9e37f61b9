description: The open-set setting on SVHN; choose a method, and known classes in DATA
# The CDL supplement's section B3 follows ARPL, whose code gives these values.
arch: arpl_convnet  # ARPL
image_size: 32  # ARPL
epochs: 100  # ARPL
batch_size: 64  # ARPL
method: ce
augment: {crop: padded, padding: 4, padding_mode: zero, flip: 0.5}  # ARPL, which flips digits too
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 1e-4, decay_biases: true}  # ARPL
schedule: {name: step, milestones: [30, 60, 90], factor: 0.1}  # ARPL
validation: {hold_out: 0, keep: last}  # ARPL
