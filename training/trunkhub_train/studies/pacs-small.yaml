description: ERM with and without CDL on PACS, leaving out one domain at a time, sized for a CPU
extend: pacs
recipe: ce-finetune
overrides:
  method: erm
  image_size: 64
  epochs: 6
  batch_size: 30
  validation.every: 6
  # Plain fine-tuning, as in the paper: one rate, fresh views, no averaging with the start.
  optimizer.backbone_lr_scale: 0.3
  optimizer.layer_decay: 1
  cached_views: null
  init_weight: 0
rows:
  erm: {tune: {optimizer.backbone_lr_scale: [0.1, 0.3]}}
  erm+cdl: {overrides: {cdl: uni}, tune: {cdl.gamma: [0.3, 1]}}
paper_data: null
