description: "CDL paper: ResNet-50, ResNet-101 and DeiT-S on ImageNet"
# The paper's settings are not in its supplement, so its results are not set beside these.
recipe: ce-resnet50-in1k
seeds: [0]
rows:
  ce: {vary: &both {arch: [resnet50, resnet101]}}
  ce+cdl-uni: {against: ce, overrides: {cdl: uni}, vary: *both}
  ls: {against: ce, overrides: {method: ls}, vary: *both}
  ls+cdl-uni: {against: ls, overrides: {method: ls, cdl: {name: uni, gamma: 0.2}}, vary: *both}
  tfkd: {against: ce, overrides: {method: tfkd}, vary: *both}
  ols: {against: ce, overrides: {method: ols}, vary: *both}
  ols+cdl-self: {against: ols, overrides: {method: ols, cdl: {name: self, gamma: 0.2}}, vary: *both}
  deit-ce: {recipe: ce-deit-s-in1k}
  deit-maxsup: {against: deit-ce, recipe: ce-deit-s-in1k, overrides: {method: maxsup}}
  deit-cdl-uni: {against: deit-ce, recipe: cdl-uni-deit-s-in1k}
measures:
  top-1: {protocol: classify}
  top-5: {protocol: classify, metric: top5}
