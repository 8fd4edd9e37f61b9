description: VICReg, at supdcl-tiny's budget
extend: supdcl-tiny
method: {name: vicreg, embedding_size: 128, projector_width: 256, cov: 1}
