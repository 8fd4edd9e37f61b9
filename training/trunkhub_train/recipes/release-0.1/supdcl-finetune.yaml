# As an earlier release had it, for the runs that began with it.
description: Fine-tune a pretrained model on your images with SupDCL
extend: ce-finetune
method:
  name: supdcl
  embedding_size: 128
  projector_width: 512
  projector_layers: 2
  aggregator_layers: 1
  ortho: 0.001
  decorr: 0.04
  corr: 10
  balance: true
cdl: {head_weight: 40}
optimizer: {classifier_lr_scale: 5}
