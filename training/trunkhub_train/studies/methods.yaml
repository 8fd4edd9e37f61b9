description: Every classification and representation method at equal budget, on small images
# Two-view recipes run half the epochs, so that as many images pass the backbone in every row. COT
# keeps all its epochs, as in its paper, and its second update comes on top.
rows:
  ce: {recipe: ce-tiny, overrides: &one {epochs: 6}}
  cdl-uni: {recipe: cdl-tiny, overrides: *one}
  cdl-self: {recipe: cdl-tiny, overrides: {<<: *one, cdl: self}}
  ls: {recipe: ls, overrides: *one}
  nl: {recipe: nl, overrides: *one}
  cot: {recipe: cot, overrides: *one}
  cce: {recipe: cce, overrides: *one}
  focal: {recipe: focal, overrides: *one}
  asl: {recipe: asl, overrides: *one}
  cfl: {recipe: cfl, overrides: *one}
  maxsup: {recipe: maxsup, overrides: *one}
  ols: {recipe: ols, overrides: *one}
  zipf: {recipe: zipf, overrides: *one}
  uskd: {recipe: uskd, overrides: *one}
  tfkd: {recipe: tfkd, overrides: *one}
  supdcl: {recipe: supdcl-tiny, overrides: &half {epochs: 3}}
  supcon: {recipe: supcon, overrides: *half}
  barlow: {recipe: barlow, overrides: *half}
  vicreg: {recipe: vicreg, overrides: *half}
  simclr: {recipe: simclr, overrides: *half}
overrides:
  batch_size: 64
  augment: {scale: [0.7, 1]}
  schedule: {warmup_epochs: 0.3}
  validation: {hold_out: 0, every: 6}
measures:
  classifier top-1: {protocol: classify}
  linear probe: {protocol: linear}
  kNN: {protocol: knn}
  NC1: {protocol: geometry, metric: nc1}
