# As an earlier release had it, for the runs that began with it.
description: Fine-tune a pretrained model on your images with cross-entropy and CDL_uni
extend: ce-finetune
cdl: {name: uni, gamma: 1}
