description: The fine-tuning study with a ResNet-18 at 96 px
train_on: "{data}::classes=0::2"
overrides: {image_size: 96, validation.every: 10}  # a minute or two a run on one core
rows:
  ce: {recipe: ce-finetune}
  frozen: {model: resnet18.a1_in1k, image_size: 96}
  frozen at 224 px: {model: resnet18.a1_in1k}
  cdl: {recipe: cdl-finetune}
  supdcl: {recipe: supdcl-finetune}
measures:
  seen top-1: {protocol: linear}
  seen mAP: {protocol: retrieval, metric: map}
  unseen recall at 1: {protocol: retrieval, metric: recall_at_1, data: &unseen "{data}::classes=1::2"}
  unseen mAP: {protocol: retrieval, metric: map, data: *unseen}
