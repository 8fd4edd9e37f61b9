description: The trials behind the -tiny recipes, without test images
recipe: ce-tiny
seeds: [0]
train_on: "{data}::classes=0::2"
overrides:
  epochs: 24
  batch_size: 128
  augment.scale: [0.4, 1]
  optimizer.lr: 0.004
  optimizer.weight_decay: 0.05
  validation: {hold_out: 0.2, every: 24, release: last}
rows:
  ce: {}
  ce, lr 0.0015: {overrides: &slow {optimizer.lr: 0.0015}}
  ce, lr 0.012, decay 0.1: {overrides: {optimizer.lr: 0.012, optimizer.weight_decay: 0.1}}
  ce, SGD:
    overrides: &sgd {optimizer.name: sgd, optimizer.lr: 0.1, optimizer.weight_decay: 5e-4}
  ce, batch 64, gentle crops:
    overrides: {batch_size: 64, optimizer.lr: 0.003, augment.scale: [0.7, 1]}
  ce, 50 epochs: {overrides: &long {epochs: 50, validation.every: 50}}
  ce, 50 epochs, strong augmentation:
    overrides: &strong
      <<: *long
      augment.scale: [0.2, 1]
      augment.saturation: 0.4
      augment.hue: 0.1
      augment.greyscale: 0.2
  ce, 100 epochs: {overrides: &longer {epochs: 100, validation.every: 100}}
  cdl, gamma 1: {overrides: {cdl: uni, cdl.gamma: 1}}
  cdl, gamma 1, SGD: {overrides: {<<: *sgd, cdl: uni, cdl.gamma: 1}}
  cdl, gamma 4: {overrides: {cdl: uni, cdl.gamma: 4}}
  supdcl:
    recipe: supdcl-tiny
    overrides: &deep
      method.embedding_size: 128
      method.projector_width: 256
      method.projector_layers: 3
      method.aggregator_layers: 3
      method.decorr: 0.1
      method.corr: 10
  supdcl, 50 epochs: {recipe: supdcl-tiny, overrides: {<<: [*long, *deep]}}
  supdcl, 50 epochs, strong augmentation: {recipe: supdcl-tiny, overrides: {<<: [*strong, *deep]}}
  supdcl, 100 epochs: {recipe: supdcl-tiny, overrides: {<<: [*longer, *deep]}}
  supdcl, shallow:
    recipe: supdcl-tiny
    overrides: &shallow {<<: *deep, method.projector_layers: 2, method.aggregator_layers: 1}
  supdcl, shallow, lr 0.0015: {recipe: supdcl-tiny, overrides: {<<: [*slow, *shallow]}}
  supdcl, shallow, twice as wide, corr 2:
    recipe: supdcl-tiny
    overrides:
      <<: *shallow
      method.embedding_size: 256
      method.projector_width: 512
      method.corr: 2
  supdcl, shallow, 50 epochs: {recipe: supdcl-tiny, overrides: {<<: [*long, *shallow]}}
  supdcl, shallow, with cdl:
    recipe: supdcl-tiny
    overrides: {<<: *shallow, cdl: uni, cdl.gamma: 1, cdl.head_weight: 40}
measures:
  own head: {protocol: classify, options: &val {split: val}}
  seen: {protocol: linear, options: *val}
  unseen: {protocol: linear, data: &unseen "{data}::classes=1::2", options: *val}
  unseen recall at 1:
    protocol: retrieval
    metric: recall_at_1
    data: *unseen
    options: {split: train, gallery: self}
  NC1: {protocol: geometry, metric: nc1, options: *val}
