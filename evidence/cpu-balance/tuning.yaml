description: The settings that were tried for cpu-balance's tuned rows, scored on validation images
# As many go to cross-entropy as to SupDCL's two variants together. All see the same number of images.
seeds: [0]
train_on: "{data}::classes=0::2"
recipe: supdcl-tiny
overrides: {precision: bf16, validation: {hold_out: 0.2, every: 1000, keep: last}}
rows:
  ce: {recipe: ce-tiny, overrides: {epochs: 100}}
  ce, decay 0.3: {recipe: ce-tiny, overrides: {epochs: 100, optimizer.weight_decay: 0.3}}
  ce, small crops: {recipe: ce-tiny, overrides: {epochs: 100, augment.scale: [0.15, 1]}}
  ce, strong:
    recipe: ce-tiny
    overrides: &ce {epochs: 100, augment: &strong {scale: [0.2, 1], saturation: 0.4, greyscale: 0.1}}
  ce, strong, decay 0.15: {recipe: ce-tiny, overrides: {<<: *ce, optimizer.weight_decay: 0.15}}
  ce, strong, label smoothing: {recipe: ls, overrides: *ce}
  ce, strong, mixup: {recipe: ce-tiny, overrides: {<<: *ce, mixup.alpha: 0.2}}
  ce, strong, erase: {recipe: ce-tiny, overrides: {<<: *ce, augment.erase: 0.25}}
  ce, strong, lr 0.002: {recipe: ce-tiny, overrides: {<<: *ce, optimizer.lr: 0.002}}
  ce, strong, lr 0.008: {recipe: ce-tiny, overrides: {<<: *ce, optimizer.lr: 0.008}}
  ce, strong, batch 32: {recipe: ce-tiny, overrides: {<<: *ce, batch_size: 32}}
  ce, strong, batch 64: {recipe: ce-tiny, overrides: {<<: *ce, batch_size: 64}}
  ce, strong, batch 64, decay 0.15:
    {recipe: ce-tiny, overrides: {<<: *ce, batch_size: 64, optimizer.weight_decay: 0.15}}
  ce, strong, hue: {recipe: ce-tiny, overrides: {<<: *ce, augment.hue: 0.1}}
  ce, strong, hue, batch 64: {recipe: ce-tiny, overrides: {<<: *ce, augment.hue: 0.1, batch_size: 64}}
  ce, strong, hue, decay 0.15: {recipe: ce-tiny, overrides: {<<: *ce, augment.hue: 0.1, optimizer.weight_decay: 0.15}}
  same class: {overrides: {augment.same_class: 1}}
  same class, corr 1: {overrides: {augment.same_class: 1, method.corr: 1}}
  same class 0.5, decorr 0.5: {overrides: {augment.same_class: 0.5, method.decorr: 0.5}}
  same class, strong: {overrides: &same {augment: *strong, augment.same_class: 1}}
  same class, strong, corr 30: {overrides: {<<: *same, method.corr: 30}}
  same class, strong, batch 32: {overrides: {<<: *same, batch_size: 32}}
  same class, strong, batch 64: {overrides: {<<: *same, batch_size: 64}}
  same class, strong, hue, batch 64: {overrides: {<<: *same, augment.hue: 0.1, batch_size: 64}}
  with cdl: {overrides: {cdl: uni}}
  with cdl, gamma 4, corr 3: {overrides: {cdl: {name: uni, gamma: 4}, method.corr: 3}}
  with cdl, decorr 0.5: {overrides: {cdl: uni, method.decorr: 0.5}}
  with cdl, batch 64: {overrides: {cdl: uni, batch_size: 64}}
  with cdl, strong: {overrides: &cdl {cdl: uni, augment: *strong}}
  with cdl, strong, head weight 200: {overrides: {<<: *cdl, cdl.head_weight: 200}}
  with cdl, strong, head weight 200, batch 64: {overrides: {<<: *cdl, cdl.head_weight: 200, batch_size: 64}}
  with cdl, strong, hue, batch 64: {overrides: {<<: *cdl, augment.hue: 0.1, batch_size: 64}}
measures:
  classifier top-1: {protocol: classify, options: &val {split: val}}
  unseen: {protocol: linear, data: "{data}::classes=1::2", options: *val}
  caltech101: {protocol: linear, data: caltech101, options: *val}
  pacs: {protocol: linear, data: pacs, options: *val}
