description: "CDL paper: domain generalisation on PACS, leaving out one domain at a time"
recipe: dg-pacs
train_on: "{data}::test_domain={fold}::test_size=0.1"  # the supplement validates on a tenth
folds: {photo: photo, art_painting: art_painting, cartoon: cartoon, sketch: sketch}
rows:
  erm: {paper: {NC1: 0.931, ICDA: 0.955}}
  erm+cdl:
    overrides: {cdl: uni}
    tune: &gamma {cdl.gamma: [0.1, 0.2, 0.5, 1]}
    paper: {NC1: 0.252, ICDA: 0.984}
  mixup: {overrides: {mixup.alpha: 0.2}}
  mixup+cdl: {against: mixup, overrides: {mixup.alpha: 0.2, cdl: uni}, tune: *gamma}
  mmd: {overrides: {method: mmd}}
  mmd+cdl: {against: mmd, overrides: {method: mmd, cdl: uni}, tune: *gamma}
  dann: {overrides: {method: dann}}
  dann+cdl: {against: dann, overrides: {method: dann, cdl: uni}, tune: *gamma}
measures:
  top-1: {protocol: classify}
  NC1: {protocol: geometry, metric: nc1}
  ICDA: {protocol: geometry, metric: icda}
paper_data: [7, 9991]
