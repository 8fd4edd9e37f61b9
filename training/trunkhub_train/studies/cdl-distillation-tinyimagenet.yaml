description: "CDL paper, table 2: CDL_self against self-distillation on TinyImageNet"
recipe: ce-tinyimagenet-200ep
rows:
  ce: {paper: {top-1: 63.61}}
  ols: {overrides: {method: ols}, paper: {top-1: 64.96}}
  zipf: {overrides: {method: {name: zipf, auxiliary: 0.5}}}
  uskd: {overrides: {method: uskd}, paper: {top-1: 63.13}}
  cdl-self: {overrides: {cdl: self}, paper: {top-1: 65.19}}
  mobilenet-ce: {overrides: &small {arch: mobilenetv2_small}, paper: {top-1: 60.80}}
  mobilenet-ols: {against: mobilenet-ce, overrides: {<<: *small, method: ols}, paper: {top-1: 60.89}}
  mobilenet-zipf: {against: mobilenet-ce, overrides: {<<: *small, method: {name: zipf, auxiliary: 0.5}}}
  mobilenet-uskd: {against: mobilenet-ce, overrides: {<<: *small, method: uskd}, paper: {top-1: 61.42}}
  mobilenet-cdl-self: {against: mobilenet-ce, overrides: {<<: *small, cdl: self}, paper: {top-1: 61.12}}
measures:
  top-1: {protocol: classify}
paper_data: [200, 100000]
