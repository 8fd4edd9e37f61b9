description: Barlow Twins, at supdcl-tiny's budget
extend: supdcl-tiny
method: {name: barlow, embedding_size: 128, projector_width: 256, decorr: 0.04}
