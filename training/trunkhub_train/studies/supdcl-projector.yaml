description: "SupDCL, figure 6: the embedding's size against Barlow Twins, on CIFAR-100"
# The paper gives the decorrelation's weight at 1024 and 2048 dimensions. Below 1024 we keep its 0.04.
extend: supdcl-losses
rows:
  supdcl:
    overrides: {method.projector_width: null}  # as wide as the embedding, or it would cap its rank
    vary: &sizes {method.embedding_size: [128, 256, 512, 1024]}
  supdcl embedding_size=2048:
    overrides: {method: {projector_width: null, embedding_size: 2048, decorr: 0.02}}
  barlow:
    against: supdcl
    overrides: {method: {name: barlow, decorr: 0.04, reduction: mean}}
    vary: *sizes
  barlow embedding_size=2048:
    against: supdcl embedding_size=2048
    overrides: {method: {name: barlow, embedding_size: 2048, decorr: 0.02, reduction: mean}}
measures:
  in domain: {protocol: linear}
  out of domain: {protocol: transfer, data: cifar10}  # our choice of data
  PC-ID: {protocol: geometry, metric: pc_id}
