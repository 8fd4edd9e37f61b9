description: Fine-tune DINOv2-S on half of the classes, and search among the other half
train_on: "{data}::classes=0::2"
overrides: {init: facebook/dinov2-small, image_size: 56}  # a few minutes a run on one core
rows:
  ce: {recipe: ce-finetune}
  frozen: {model: facebook/dinov2-small, image_size: 56}
  cdl: {recipe: cdl-finetune}
  supdcl: {recipe: supdcl-finetune}  # two views, so twice the time
  cdl at 70 px: {recipe: cdl-finetune, overrides: {image_size: 70}}
measures:
  seen top-1: {protocol: linear}
  seen mAP: {protocol: retrieval, metric: map}
  unseen recall at 1: {protocol: retrieval, metric: recall_at_1, data: &unseen "{data}::classes=1::2"}
  unseen mAP: {protocol: retrieval, metric: map, data: *unseen}
