description: Every classification and representation method at equal budget, on small images
# A recipe with two views, or two updates a step as COT, runs half the epochs. So as many images
# pass the backbone in every row.
rows:
  ce: {recipe: ce-tiny, overrides: &one {epochs: 10}}
  cdl-uni: {recipe: cdl-tiny, overrides: *one}
  cdl-self: {recipe: cdl-tiny, overrides: {<<: *one, cdl: self}}
  ls: {recipe: ls, overrides: *one}
  nl: {recipe: nl, overrides: *one}
  cot: {recipe: cot, overrides: &half {epochs: 5, schedule.warmup_epochs: 0.5}}
  cce: {recipe: cce, overrides: *one}
  focal: {recipe: focal, overrides: *one}
  asl: {recipe: asl, overrides: *one}
  cfl: {recipe: cfl, overrides: *one}
  maxsup: {recipe: maxsup, overrides: *one}
  ols: {recipe: ols, overrides: *one}
  zipf: {recipe: zipf, overrides: *one}
  uskd: {recipe: uskd, overrides: *one}
  tfkd: {recipe: tfkd, overrides: *one}
  supdcl: {recipe: supdcl-tiny, overrides: *half}
  supcon: {recipe: supcon, overrides: *half}
  barlow: {recipe: barlow, overrides: *half}
  vicreg: {recipe: vicreg, overrides: *half}
  simclr: {recipe: simclr, overrides: *half}
overrides: {schedule.warmup_epochs: 1, validation: {hold_out: 0, every: 10}}
measures:
  own head: {protocol: classify}
  linear probe: {protocol: linear}
  kNN: {protocol: knn}
  NC1: {protocol: geometry, metric: nc1}
