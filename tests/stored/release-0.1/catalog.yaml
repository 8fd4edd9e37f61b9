format: 1
models:
- name: resnet18.photos
  method: supdcl+cdl_self
  data: photos
  weights: run/model
  weights_hash: 358548d00a36f29af9023a4b0f1c986f1cf5291b5fc0260a086ce276fa557315
  pretrained_cfg:
    input_size:
    - 3
    - 32
    - 32
    interpolation: bicubic
    crop_pct: 1.0
    crop_mode: center
    mean:
    - 0.485
    - 0.456
    - 0.406
    std:
    - 0.229
    - 0.224
    - 0.225
    num_classes: 2
    first_conv: conv1
    classifier: fc
  results:
  - protocol: classify
    data: photos
    metrics:
      top1: 20.0
      mean_per_class: 16.666666666666664
      ece: 32.47115843360471
    runtime: eager
