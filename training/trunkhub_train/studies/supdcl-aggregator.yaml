description: "SupDCL, tables 3 and 4: the aggregator's depth, linearity and input, on CIFAR-100"
extend: supdcl-losses
rows:
  3-non-linear: {paper: {in domain: 74.2}}
  2-linear:
    overrides: {method: {aggregator_layers: 2, aggregator_linear: true}}
    paper: {in domain: 73.1}
  3-linear: {overrides: {method.aggregator_linear: true}, paper: {in domain: 74.1}}
  4-non-linear: {overrides: {method.aggregator_layers: 4}, paper: {in domain: 74.1}}
  on-representation: {overrides: {method.space: representation}, paper: {in domain: 73.8}}
