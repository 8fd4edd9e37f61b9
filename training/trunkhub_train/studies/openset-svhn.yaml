description: "CDL paper: open-set recognition on SVHN, six known digits in five standard splits"
recipe: openset-svhn
seeds: [0]
train_on: "{data}::classes={fold}"
folds:  # ARPL's splits
  first: 5,3,7,2,8,6
  second: 3,8,7,6,2,5
  third: 8,9,4,7,2,1
  fourth: 3,8,2,5,0,6
  fifth: 4,9,2,7,1,0
rows:
  ce: {}
  bce: {overrides: {method: bce}}
  gcpl: {overrides: {method: gcpl}}
  rpl: {overrides: {method: rpl}}
  arpl: {overrides: {method: arpl}}
  arpl-cs: {overrides: {method: arpl-cs}}
  cdl-uni: {overrides: {cdl: uni}, tune: &gamma {cdl.gamma: [0.1, 0.2, 0.5, 1]}}
  cdl-self: {overrides: {cdl: self}, tune: *gamma}
  cdl-cs: {overrides: {method: ce-cs, cdl: uni}, tune: *gamma}
measures:
  closed-set top-1: {protocol: openset, data: "{data}"}
  AUROC: {protocol: openset, metric: auroc, data: "{data}"}
  OSCR: {protocol: openset, metric: oscr, data: "{data}"}
