description: The trials behind the -finetune recipes, without test images
recipe: ce-finetune
seeds: [0]
train_on: "{data}::classes=0::2"
overrides:
  image_size: 96
  epochs: 10
  batch_size: 32
  freeze: 0.6
  freeze_norms: true
  optimizer.lr: 0.003
  optimizer.backbone_lr_scale: 0.3
  validation: {hold_out: 0.2, every: 10, release: last}
rows:
  frozen: {model: resnet18.a1_in1k, image_size: 96}
  ce: {}
  ce, rate 0.1: {overrides: &slow {optimizer.backbone_lr_scale: 0.1}}
  ce, live norms, rate 0.1: {overrides: {<<: *slow, freeze_norms: false}}
  ce, live norms, rate 0.5:
    overrides: &live {freeze_norms: false, optimizer.backbone_lr_scale: 0.5}
  cdl: {overrides: {cdl: uni, cdl.gamma: 1}}
  supdcl:
    recipe: supdcl-finetune
    overrides: &shallow
      method.embedding_size: 128
      method.projector_width: 512
      method.projector_layers: 2
      method.aggregator_layers: 1
      method.decorr: 0.04
      method.corr: 10
  supdcl, rate 0.1: {recipe: supdcl-finetune, overrides: {<<: [*slow, *shallow]}}
  supdcl, live norms, rate 0.5: {recipe: supdcl-finetune, overrides: {<<: [*live, *shallow]}}
  supdcl, deep:
    recipe: supdcl-finetune
    overrides: {<<: *shallow, method.projector_layers: 3, method.aggregator_layers: 3}
measures:
  seen mAP: {protocol: retrieval, metric: map, options: {split: val}}
  unseen recall at 1: &unseen
    protocol: retrieval
    metric: recall_at_1
    data: "{data}::classes=1::2"
    options: {split: train, gallery: self}
  unseen mAP: {<<: *unseen, metric: map}
