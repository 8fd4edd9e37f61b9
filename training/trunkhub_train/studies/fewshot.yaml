description: "CDL paper: few-shot classification; DATA is cub-fewshot or miniimagenet"
recipe: fewshot-cub
seeds: [0]
train_on: "{data}::classes=base::test_size=0"
rows:
  ce: {}
  cdl-uni: {overrides: {cdl: uni}, tune: &gamma {cdl.gamma: [0.02, 0.05, 0.1, 0.2]}}
  cdl-self: {overrides: {cdl: self}, tune: *gamma}
tune_by: {protocol: fewshot, data: "{data}::classes=val", options: {split: all}}
measures:
  protonet 1-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: protonet, shots: 1, split: all}
  protonet 5-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: protonet, shots: 5, split: all}
  matchingnet 1-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: matchingnet, shots: 1, split: all}
  matchingnet 5-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: matchingnet, shots: 5, split: all}
  simpleshot 1-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: simpleshot, shots: 1, split: all, base: "{train}"}
  simpleshot 5-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: simpleshot, shots: 5, split: all, base: "{train}"}
  finetune 1-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: finetune, shots: 1, split: all}
  finetune 5-shot:
    protocol: fewshot
    data: "{data}::classes=novel"
    options: {method: finetune, shots: 5, split: all}
