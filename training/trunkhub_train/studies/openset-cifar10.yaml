description: Open-set recognition on CIFAR-10, six known classes in five standard splits
extend: openset-svhn
folds:  # ARPL's splits
  first: 0,6,4,9,1,7
  second: 7,6,4,9,0,1
  third: 1,5,7,3,9,4
  fourth: 8,6,1,9,0,7
  fifth: 2,4,1,7,9,6
