description: SupDCL, CDL and cross-entropy on a random half of the classes, with controls and far targets
# Each seed has its own half. Run it where the far targets lie, as folders of their names.
# A SupDCL epoch shows each image twice, so the first row sees as many images as 50 of those.
train_on: "{data}::class_seed={seed}::classes=0::2"
overrides: {precision: bf16, validation: {hold_out: 0, every: 1000}}
rows:
  ce, 100 epochs: {recipe: ce-tiny, overrides: {epochs: 100}}
  supdcl: {recipe: supdcl-tiny}
  supdcl, same class: {recipe: supdcl-tiny, overrides: {augment.same_class: 1}}
  supdcl, with cdl: {recipe: supdcl-tiny, overrides: {cdl: uni}}
  cdl: {recipe: cdl-tiny}
  class loss only: {recipe: supdcl-tiny, overrides: {method.inv: 0, method.decorr: 0}}
  ce: {recipe: ce-tiny}
  ce, crop and flip: {recipe: ce-tiny, overrides: {augment: {crop: padded, jitter: 0}}}
  ce, 300 epochs: {recipe: ce-tiny, overrides: {epochs: 300}}
  supdcl, corr 3, 150 epochs: {recipe: supdcl-tiny, overrides: {epochs: 150, method.corr: 3}, against: "ce, 300 epochs"}
  # The best settings on validation images, of 16 for cross-entropy and 8 for each variant.
  tuned ce:
    recipe: ce-tiny
    overrides: {epochs: 100, augment: {scale: [0.2, 1], saturation: 0.4, hue: 0.1, greyscale: 0.1}}
  tuned supdcl, same class:
    recipe: supdcl-tiny
    overrides: {batch_size: 64, augment: {same_class: 1, scale: [0.2, 1], saturation: 0.4, greyscale: 0.1}}
    against: tuned ce
  tuned supdcl, with cdl: {recipe: supdcl-tiny, overrides: {batch_size: 64, cdl: uni}, against: tuned ce}
measures:
  classifier top-1: {protocol: classify}
  seen: {protocol: linear}
  unseen: {protocol: linear, data: &unseen "{data}::class_seed={seed}::classes=1::2"}
  unseen recall at 1: {protocol: retrieval, metric: recall_at_1, data: *unseen, options: {split: train, gallery: self}}
  flowers102: {protocol: linear, data: flowers102}
  grocery: {protocol: linear, data: grocery}
  PC-ID: {protocol: geometry, metric: pc_id}
