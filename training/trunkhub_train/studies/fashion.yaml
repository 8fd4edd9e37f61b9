description: Does SupDCL transfer from all of Fashion-MNIST, and because of which loss?
# Run it where the far targets lie, as folders of their names.
overrides: {precision: bf16, validation: {hold_out: 0, every: 100, keep: last}}
rows:
  ce, 16 epochs: {recipe: ce-fashion, overrides: {epochs: 16}}  # as many images as two views of 8
  ce: {recipe: ce-fashion}
  supdcl: {recipe: supdcl-fashion}
  class loss only: {recipe: supdcl-fashion, overrides: {method.inv: 0, method.decorr: 0}}
  ce, 16 epochs, augmented:  # as ce-tiny is
    recipe: ce-fashion
    overrides: {epochs: 16, augment: {crop: resized, flip: 0.5, jitter: 0.8}}
  # The weights stay as they were drawn, and only BatchNorm's statistics follow the data.
  untrained: {recipe: ce-fashion, overrides: {epochs: 1, optimizer.lr: 1.0e-12}}
measures:
  classifier top-1: {protocol: classify}
  cifar100: {protocol: linear, data: cifar100}
  flowers102: {protocol: linear, data: flowers102}
  grocery: {protocol: linear, data: grocery}
  PC-ID: {protocol: geometry, metric: pc_id}
