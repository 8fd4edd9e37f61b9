description: "CDL paper: open-set recognition on TinyImageNet, 20 known classes in five standard splits"
extend: openset-svhn
recipe: openset-tinyimagenet
folds:  # ARPL's splits, as indices into the sorted class folders
  first: 108,147,17,58,193,123,72,144,75,167,134,14,81,171,44,197,152,66,1,133
  second: 198,161,91,59,57,134,61,184,90,35,29,23,199,38,133,19,186,18,85,67
  third: 177,0,119,26,78,80,191,46,134,92,31,152,27,60,114,50,51,133,162,93
  fourth: 98,36,158,177,189,157,170,191,82,196,138,166,43,13,152,11,75,174,193,190
  fifth: 95,6,145,153,0,143,31,23,189,81,20,21,89,26,36,170,102,177,108,169
