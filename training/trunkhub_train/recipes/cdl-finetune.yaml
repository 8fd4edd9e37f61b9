description: Fine-tune a pretrained model on your images with cross-entropy and CDL_uni
extend: ce-finetune
cdl: {name: uni, gamma: 1}  # the paper's weight beside plain cross-entropy
