description: "SupDCL, figure 2 and tables A1 and A2: the diversity of ImageNet features"
# Give this the folder of supdcl-transfer, and it measures the same runs. It writes its own table there.
extend: supdcl-transfer
rows:
  supervised:
    model: resnet50.tv_in1k
    paper: {PC-ID: 0.22, spectral entropy: 5.53, log-determinant: -20300, TwoNN: 12.81}
  supcon:
    model: resnet50.supcon_in1k
    paper: {PC-ID: 0.61, spectral entropy: 6.45, log-determinant: -17900, TwoNN: 12.96}
  barlow:
    model: resnet50.barlow_in1k
    paper: {PC-ID: 0.75, spectral entropy: 6.72, log-determinant: -17100, TwoNN: 13.79}
  supdcl:
    recipe: supdcl2048-in1k
    paper: {PC-ID: 0.78, spectral entropy: 6.84, log-determinant: -16900, TwoNN: 14.64}
measures:
  PC-ID: {protocol: geometry, metric: pc_id}
  spectral entropy: {protocol: geometry, metric: spectral_entropy}
  log-determinant: {protocol: geometry, metric: log_det}
  without dead features: {protocol: geometry, metric: pseudo_log_det}
  TwoNN: {protocol: geometry, metric: twonn}
  transfer: {protocol: transfer, data: null, options: {suite: true, full_crop: true}}
