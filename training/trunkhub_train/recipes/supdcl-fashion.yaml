description: SupDCL on all of Fashion-MNIST
# supdcl-tiny's loss weights, with heads shallower than the paper's three and three layers.
extend: ce-fashion
method:
  name: supdcl
  embedding_size: 128
  projector_width: 256
  projector_layers: 2
  aggregator_layers: 1
  ortho: 0.001
  decorr: 0.1
  corr: 10
  balance: true
optimizer: {classifier_lr_scale: 5}
cdl: {head_weight: 40}
