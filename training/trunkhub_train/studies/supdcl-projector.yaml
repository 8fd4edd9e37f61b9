description: "SupDCL, figure 6: the embedding's size against Barlow Twins, on CIFAR-100"
extend: supdcl-losses
rows:
  supdcl: {vary: &sizes {method.embedding_size: [128, 256, 512, 1024, 2048]}}
  barlow: {overrides: {method: {name: barlow, projector_width: 512, decorr: 0.04}}, vary: *sizes}
