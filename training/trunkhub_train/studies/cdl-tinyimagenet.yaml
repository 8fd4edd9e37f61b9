description: "CDL paper, table 1: CDL_uni over cross-entropy and its variants on TinyImageNet"
recipe: ce-tinyimagenet-150ep
rows:
  ce: {paper: {top-1: 63.20}}
  ce+cdl: {overrides: {cdl: uni}, paper: {top-1: 64.39}}
  cot: {overrides: {method: cot}, paper: {top-1: 64.60}}
  cot+cdl: {against: cot, overrides: {method: cot, cdl: uni}, paper: {top-1: 65.26}}
  variant: {vary: &variants {method: [ls, nl, cce, focal, asl, cfl, maxsup]}}
  variant+cdl:
    against: variant
    overrides: {cdl: uni}
    vary: *variants
    tune: {cdl.gamma: [0.1, 0.5, 1]}
  densenet-ce: {overrides: {arch: densenet121_small}, paper: {top-1: 61.29}}
  densenet-ce+cdl:
    against: densenet-ce
    overrides: {arch: densenet121_small, cdl: uni}
    paper: {top-1: 63.51}
  densenet-cot:
    against: densenet-ce
    overrides: {arch: densenet121_small, method: cot}
    paper: {top-1: 62.40}
  densenet-cot+cdl:
    against: densenet-cot
    overrides: {arch: densenet121_small, method: cot, cdl: uni}
    paper: {top-1: 64.89}
measures:
  top-1: {protocol: classify}
paper_data: [200, 100000]
