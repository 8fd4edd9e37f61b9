description: "SupDCL, figure 6: the embedding's size against Barlow Twins, on CIFAR-100"
extend: supdcl-losses
rows:
  supdcl:
    overrides: {method.projector_width: null}  # as wide as the embedding, or it would cap its rank
    vary: &sizes {method.embedding_size: [128, 256, 512, 1024, 2048]}
  barlow: {against: supdcl, overrides: {method: {name: barlow, decorr: 0.04}}, vary: *sizes}
