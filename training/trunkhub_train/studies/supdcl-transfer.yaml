description: "SupDCL, table 1: ImageNet and transfer to ten other sets"
# The baselines are their authors' checkpoints, as in the paper. The study imports each into its
# folder's models/, and skips with the reason one that cannot be downloaded.
seeds: [0]
rows:
  supervised:
    model: resnet50.tv_in1k  # our reading: torchvision's weights have the paper's 76.1
    paper: {in domain: 76.1, transfer: 74.5, cifar10: 91.7, cifar100: 74.4, food101: 71.2, pets: 92.3,
      flowers102: 95.4, caltech101: 88.7, cars: 50.0, aircraft: 48.6, dtd: 71.9, sun397: 60.4}
  simclr:
    model: resnet50.simclr_in1k
    paper: {in domain: 69.1, transfer: 73.0, cifar10: 90.6, cifar100: 71.6, food101: 68.4, pets: 83.6,
      flowers102: 91.2, caltech101: 90.3, cars: 50.3, aircraft: 50.3, dtd: 74.5, sun397: 58.8}
  barlow:
    model: resnet50.barlow_in1k
    paper: {in domain: 73.2, transfer: 79.0, cifar10: 92.9, cifar100: 78.3, food101: 76.1, pets: 89.9,
      flowers102: 97.7, caltech101: 89.9, cars: 65.4, aircraft: 60.2, dtd: 76.9, sun397: 62.9}
  swav:
    model: resnet50.swav_in1k
    paper: {in domain: 75.3, transfer: 79.0, cifar10: 94.1, cifar100: 79.7, food101: 76.9, pets: 87.7,
      flowers102: 97.2, caltech101: 90.9, cars: 61.8, aircraft: 58.0, dtd: 77.8, sun397: 65.8}
  mocov3:
    model: resnet50.mocov3_in1k
    paper: {in domain: 71.1, transfer: 79.4, cifar10: 94.8, cifar100: 80.1, food101: 73.9, pets: 90.7,
      flowers102: 96.9, caltech101: 91.7, cars: 65.9, aircraft: 61.4, dtd: 75.7, sun397: 63.0}
  vicreg:
    model: resnet50.vicreg_in1k
    paper: {in domain: 73.2, transfer: 79.1, cifar10: 92.7, cifar100: 78.2, food101: 76.1, pets: 89.4,
      flowers102: 97.9, caltech101: 89.6, cars: 66.7, aircraft: 60.5, dtd: 77.7, sun397: 62.6}
  dino:
    model: resnet50.dino_in1k
    paper: {in domain: 75.3, transfer: 80.3, cifar10: 93.9, cifar100: 79.4, food101: 78.6, pets: 89.3,
      flowers102: 97.8, caltech101: 90.9, cars: 67.9, aircraft: 62.4, dtd: 77.2, sun397: 65.9}
  supcon:
    model: resnet50.supcon_in1k
    paper: {in domain: 77.9, transfer: 77.8, cifar10: 93.0, cifar100: 76.3, food101: 71.9, pets: 92.8,
      flowers102: 96.5, caltech101: 91.7, cars: 61.2, aircraft: 57.3, dtd: 74.7, sun397: 62.9}
  paco:
    model: resnet50.paco_in1k
    paper: {in domain: 78.7, transfer: 69.4, cifar10: 91.1, cifar100: 70.6, food101: 64.4, pets: 92.3,
      flowers102: 88.4, caltech101: 87.9, cars: 37.8, aircraft: 34.8, dtd: 68.1, sun397: 58.2}
  gpaco:
    model: resnet50.gpaco_in1k
    paper: {in domain: 79.5, transfer: 68.8, cifar10: 92.2, cifar100: 73.5, food101: 62.5, pets: 91.9,
      flowers102: 84.4, caltech101: 88.4, cars: 37.6, aircraft: 32.7, dtd: 67.7, sun397: 57.2}
  supdcl-1024:
    recipe: supdcl1024-in1k
    paper: {in domain: 78.2, transfer: 78.9, cifar10: 93.8, cifar100: 78.5, food101: 74.3, pets: 93.1,
      flowers102: 96.6, caltech101: 91.7, cars: 66.5, aircraft: 56.2, dtd: 74.6, sun397: 63.9}
  supdcl-2048:
    recipe: supdcl2048-in1k
    paper: {in domain: 77.5, transfer: 80.8, cifar10: 94.1, cifar100: 79.9, food101: 78.3, pets: 92.6,
      flowers102: 98.1, caltech101: 91.3, cars: 71.1, aircraft: 61.9, dtd: 75.9, sun397: 64.7}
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
