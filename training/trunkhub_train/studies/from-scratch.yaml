description: Train six methods from scratch on half of the classes, and transfer to the other half
train_on: "{data}::classes=0::2"
overrides: {validation: {hold_out: 0, every: 50}}
rows:
  ce: {recipe: ce-tiny}
  cdl-uni: {recipe: cdl-tiny}
  cdl-self: {recipe: cdl-tiny, overrides: {cdl: self}}
  supcon: {recipe: supcon}
  barlow: {recipe: barlow}
  supdcl: {recipe: supdcl-tiny}
measures:
  classifier top-1: {protocol: classify}
  seen: {protocol: linear}
  unseen: {protocol: linear, data: "{data}::classes=1::2"}
  NC1: {protocol: geometry, metric: nc1}
  training NC1: {protocol: geometry, metric: nc1, options: {split: train}}
  PC-ID: {protocol: geometry, metric: pc_id}
