description: "CDL paper, table 1: CDL_uni over cross-entropy and its variants on CIFAR-100"
# The papers' results in the CDL studies come from a third party's summary of its tables.
recipe: ce-cifar100-150ep
rows:
  ce: {paper: {top-1: 75.02}}
  ce+cdl: {overrides: {cdl: uni}, paper: {top-1: 76.08}}
  cot: {overrides: {method: cot}, paper: {top-1: 75.48}}
  cot+cdl: {against: cot, overrides: {method: cot, cdl: uni}, paper: {top-1: 76.79}}
  variant: {vary: &variants {method: [ls, nl, cce, focal, asl, cfl, maxsup]}}
  variant+cdl:
    against: variant
    overrides: {cdl: uni}
    vary: *variants
    tune: {cdl.gamma: [0.1, 0.5, 1]}
  densenet-ce: {overrides: {arch: densenet121_small}, paper: {top-1: 74.94}}
  densenet-ce+cdl:
    against: densenet-ce
    overrides: {arch: densenet121_small, cdl: uni}
    paper: {top-1: 75.81}
  densenet-cot:
    against: densenet-ce
    overrides: {arch: densenet121_small, method: cot}
    paper: {top-1: 76.30}
  densenet-cot+cdl:
    against: densenet-cot
    overrides: {arch: densenet121_small, method: cot, cdl: uni}
    paper: {top-1: 77.73}
measures:
  top-1: {protocol: classify}
paper_data: [100, 50000]
