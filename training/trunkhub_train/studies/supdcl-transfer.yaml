description: "SupDCL, table 1: ImageNet and transfer to ten other sets"
# The paper takes its other baselines from released checkpoints. To add one, run 'trunkhub import'
# and give a copy of this file a row such as `dino: {model: models/dino}`.
seeds: [0]
rows:
  supervised:
    recipe: ce-resnet50-in1k
    paper: {in domain: 76.1, transfer: 74.5}
  supdcl-1024:
    recipe: supdcl1024-in1k
    paper: {in domain: 78.2, transfer: 78.9}
  supdcl-2048:
    recipe: supdcl2048-in1k
    paper: {in domain: 77.5, transfer: 80.8}
  barlow:
    recipe: supdcl2048-in1k
    overrides: {method: {name: barlow, embedding_size: 8192, decorr: 0.0051}}
    paper: {in domain: 73.2, transfer: 79.0}
measures:
  in domain: {protocol: linear, options: {solver: sgd}}
  transfer: {protocol: transfer, data: null, options: &suite {suite: true}}
  cifar10: {protocol: transfer, metric: cifar10/top1, data: null, options: *suite}
  cifar100: {protocol: transfer, metric: cifar100/top1, data: null, options: *suite}
  food101: {protocol: transfer, metric: food101/top1, data: null, options: *suite}
  pets: {protocol: transfer, metric: pets/top1, data: null, options: *suite}
  flowers102: {protocol: transfer, metric: flowers102/top1, data: null, options: *suite}
  caltech101: {protocol: transfer, metric: caltech101/top1, data: null, options: *suite}
  cars: {protocol: transfer, metric: cars/top1, data: null, options: *suite}
  aircraft: {protocol: transfer, metric: aircraft/top1, data: null, options: *suite}
  dtd: {protocol: transfer, metric: dtd/top1, data: null, options: *suite}
  sun397: {protocol: transfer, metric: sun397/top1, data: null, options: *suite}
paper_data: [1000, 1281167]
