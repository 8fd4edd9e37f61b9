description: SupCon, at supdcl-tiny's budget
extend: supdcl-tiny
method: {name: supcon, embedding_size: 128, projector_width: 256, temperature: 0.1}
cdl: {head_weight: 1}
