description: SupDCL-2048 at a tenth of the paper's cost
extend: supdcl2048-in1k
epochs: 100  # our choice
