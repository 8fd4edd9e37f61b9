description: SupDCL on small images, in minutes on a CPU
# Keep the 50 epochs: at 24 SupDCL trails cross-entropy by four points.
extend: ce-tiny
method:
  name: supdcl
  embedding_size: 128  # the paper's, on CIFAR-100
  # The heads have the paper's depth, as shallower or wider ones transfer no better.
  projector_width: 256
  ortho: 0.001  # our reading of the paper's figure 4b
  # Our choices: a short run needs far more class weight than the paper's 1.
  decorr: 0.1
  corr: 10
  balance: true
optimizer: {classifier_lr_scale: 5}  # the online head has to follow moving features
cdl: {head_weight: 40}  # if CDL is switched on: SupDCL's terms are sums over dimensions
