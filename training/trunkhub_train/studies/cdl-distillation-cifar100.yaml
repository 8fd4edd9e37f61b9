description: "CDL paper, table 2: CDL_self against self-distillation on CIFAR-100"
recipe: ce-cifar100-200ep
rows:
  ce: {paper: {top-1: 76.00}}
  ols: {overrides: {method: ols}, paper: {top-1: 77.38}}
  zipf: {overrides: {method: zipf}}
  uskd: {overrides: {method: uskd}, paper: {top-1: 76.17}}
  cdl-self: {overrides: {cdl: self}, paper: {top-1: 77.56}}
  mobilenet-ce: {overrides: &small {arch: mobilenetv2_small}, paper: {top-1: 71.49}}
  mobilenet-ols: {against: mobilenet-ce, overrides: {<<: *small, method: ols}, paper: {top-1: 72.09}}
  mobilenet-zipf: {against: mobilenet-ce, overrides: {<<: *small, method: zipf}}
  mobilenet-uskd: {against: mobilenet-ce, overrides: {<<: *small, method: uskd}, paper: {top-1: 71.18}}
  mobilenet-cdl-self: {against: mobilenet-ce, overrides: {<<: *small, cdl: self}, paper: {top-1: 72.48}}
measures:
  top-1: {protocol: classify}
paper_data: [100, 50000]
