description: SimCLR, at supdcl-tiny's budget
extend: supdcl-tiny
method: {name: simclr, embedding_size: 128, projector_width: 256, temperature: 0.1}
cdl: {head_weight: 1}
