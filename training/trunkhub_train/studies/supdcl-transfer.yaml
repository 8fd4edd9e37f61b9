description: "SupDCL, table 1: ImageNet and transfer to ten other sets"
# The paper takes its other baselines from released checkpoints. To add one, run 'trunkhub import'
# and give a copy of this file a row such as `supcon: {model: models/supcon}`.
seeds: [0]
rows:
  supervised:
    model: resnet50.tv_in1k  # our reading: torchvision's weights have the paper's 76.1
    paper: {in domain: 76.1, transfer: 74.5, cifar10: 91.7, cifar100: 74.4, food101: 71.2, pets: 92.3,
      flowers102: 95.4, caltech101: 88.7, cars: 50.0, aircraft: 48.6, dtd: 71.9, sun397: 60.4}
  supdcl-1024:
    recipe: supdcl1024-in1k
    paper: {in domain: 78.2, transfer: 78.9, cifar10: 93.8, cifar100: 78.5, food101: 74.3, pets: 93.1,
      flowers102: 96.6, caltech101: 91.7, cars: 66.5, aircraft: 56.2, dtd: 74.6, sun397: 63.9}
  supdcl-2048:
    recipe: supdcl2048-in1k
    paper: {in domain: 77.5, transfer: 80.8, cifar10: 94.1, cifar100: 79.9, food101: 78.3, pets: 92.6,
      flowers102: 98.1, caltech101: 91.3, cars: 71.1, aircraft: 61.9, dtd: 75.9, sun397: 64.7}
  barlow:
    recipe: supdcl2048-in1k
    overrides: {method: {name: barlow, embedding_size: 8192, decorr: 0.0051}}
    paper: {in domain: 73.2, transfer: 79.0, cifar10: 92.9, cifar100: 78.3, food101: 76.1, pets: 89.9,
      flowers102: 97.7, caltech101: 89.9, cars: 65.4, aircraft: 60.2, dtd: 76.9, sun397: 62.9}
measures:
  in domain: {protocol: linear, options: {solver: sgd}}
  transfer: {protocol: transfer, data: null, options: &suite {suite: true, full_crop: true}}
  customary: {protocol: transfer, metric: customary, data: null, options: *suite}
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
