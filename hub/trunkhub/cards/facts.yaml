# What cards say about methods and data sets. No measurement belongs here.
methods:
  ce: {title: cross-entropy}
  supdcl:
    title: SupDCL
    cite: Anonymous authors, Supervised Dimension Contrastive Learning (a paper under review).
  cdl_uni:
    title: uniform CDL
    cite: &cdl >-
      Katsikas et al., Your Dissimilarities Define You: Complementary Learning Exploiting Class
      Diversities, CVPR 2026.
  cdl_self: {title: self-distilled CDL, cite: *cdl}
  barlow:
    title: Barlow Twins
    cite: "Zbontar et al., Barlow Twins: Self-Supervised Learning via Redundancy Reduction, 2021."
  vicreg:
    title: VICReg
    cite: >-
      Bardes et al., VICReg: Variance-Invariance-Covariance Regularization for Self-Supervised
      Learning, 2021.
  swav:
    title: SwAV
    cite: >-
      Caron et al., Unsupervised Learning of Visual Features by Contrasting Cluster Assignments,
      2020.
  dino:
    title: DINO
    cite: Caron et al., Emerging Properties in Self-Supervised Vision Transformers, 2021.
  mocov3:
    title: MoCo v3
    cite: Chen et al., An Empirical Study of Training Self-Supervised Vision Transformers, 2021.
  simclr:
    title: SimCLR
    cite: Chen et al., A Simple Framework for Contrastive Learning of Visual Representations, 2020.
  supcon: {title: SupCon, cite: "Khosla et al., Supervised Contrastive Learning, 2020."}
  paco: {title: PaCo, cite: "Cui et al., Parametric Contrastive Learning, 2021."}
  gpaco: {title: GPaCo, cite: "Cui et al., Generalized Parametric Contrastive Learning, 2023."}
  trex:
    title: t-ReX
    cite: >-
      Sariyildiz et al., No Reason for No Supervision: Improved Generalization in Supervised
      Models, ICLR 2023.

# `match` is tried against the data's name in lower case, with punctuation removed.
data:
  - match: sample|fashionmnist.*
    title: Fashion-MNIST
    hub: zalando-datasets/fashion_mnist
    terms: is by Zalando Research, under the MIT licence.
  - match: imagenet(1k)?|ilsvrc.*
    title: ImageNet
    hub: ILSVRC/imagenet-1k
    terms: may be used only for non-commercial research and education, by its terms of access.
  - match: cifar10
    title: CIFAR-10
    hub: uoft-cs/cifar10
    terms: &cifar is by Krizhevsky, Nair and Hinton; its images remain their owners' copyright.
  - {match: cifar100, title: CIFAR-100, hub: uoft-cs/cifar100, terms: *cifar}
