# The built-in catalog. Model folders under bundled/ are entries too, without being listed here.
# After a change, run: python -m trunkhub.cards model_cards
format: 1
models:
  # Open pretrained backbones. results.json holds what tools/measure_catalog.py measured.
  - name: vit_small_patch14_dinov2.facebook
    description: DINOv2 ViT-S/14, self-supervised, by Meta AI.
    data: LVD-142M
    weights: hf-hub:facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
    weights_hash: 578d355d638fadf3f437011f87e9d37902caa726111c09b8ea6a603c97c1510c
    license: apache-2.0

  - name: vit_base_patch14_dinov2.facebook
    description: DINOv2 ViT-B/14, self-supervised, by Meta AI.
    data: LVD-142M
    weights: hf-hub:facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415
    weights_hash: 7a43c695fedd05f27611d290bdb3f7ab3b0f4587c52f047e1d32bb7d25fb0646
    license: apache-2.0

  - name: vit_base_patch16_224.google
    description: ViT-B/16, pretrained on ImageNet-21K and fine-tuned on ImageNet-1K, by Google.
    data: ImageNet-1K
    weights: hf-hub:google/vit-base-patch16-224@3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3
    weights_hash: b299ce688a3e0d86981ca6b2ec96be6c320f7c72106876610118b4949633f07e
    license: apache-2.0

  - name: resnet50.a1_in1k
    description: ResNet-50, trained with timm's A1 recipe.
    data: ImageNet-1K
    weights: hf-hub:timm/resnet50.a1_in1k@767268603ca0cb0bfe326fa87277f19c419566ef
    weights_hash: e2be8a33b927e734993a050dded3da2d89293757aa599c8108dd30f7805b58bc
    license: apache-2.0

  - name: resnet50.microsoft
    description: The weights of resnet50.a1_in1k, as Microsoft publishes them for transformers.
    data: ImageNet-1K
    weights: hf-hub:microsoft/resnet-50@34c2154c194f829b11125337b98c8f5f9965ff19
    weights_hash: 2bd975dc0018358194b13fb0a28e54c9bc4864884c2fe6c46d9f757207ff274c
    license: apache-2.0

  - name: resnet18.a1_in1k
    description: ResNet-18, trained with timm's A1 recipe.
    data: ImageNet-1K
    weights: hf-hub:timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
    weights_hash: 360bb78861eb99867252cac854a49f3d31afceb2d286e7d12eadc79a670fd3ee
    license: apache-2.0

  - name: mobilenetv3_large_100.ra_in1k
    description: MobileNetV3-Large, trained with timm's RandAugment recipe.
    data: ImageNet-1K
    weights: hf-hub:timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7
    weights_hash: bcbc1016c7598195eefca92f8e9619b7129f60e963bf763ce72e829a5cf3de6a
    license: apache-2.0

  # The papers' ImageNet models. Nobody has trained these with trunkhub yet.
  - name: resnet50.supdcl1024_in1k
    description: ResNet-50, SupDCL with 1024 embedding dimensions, 1000 epochs.
    method: supdcl
    data: ImageNet-1K
    recipe: supdcl1024-in1k
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 78.2}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 78.9}}

  - name: resnet50.supdcl2048_in1k
    description: ResNet-50, SupDCL with 2048 embedding dimensions, 1000 epochs.
    method: supdcl
    data: ImageNet-1K
    recipe: supdcl2048-in1k
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 77.5}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 80.8}}

  - name: resnet50.supdcl2048_100ep_in1k
    description: ResNet-50, SupDCL with 2048 embedding dimensions, 100 epochs.
    method: supdcl
    data: ImageNet-1K
    recipe: supdcl2048-in1k-100ep

  - name: resnet50.cdl_uni_in1k
    description: ResNet-50, cross-entropy with uniform CDL.
    method: ce+cdl_uni
    data: ImageNet-1K
    recipe: cdl-uni-resnet50-in1k
    paper:
      source: the CDL paper, as quoted in a third party's summary
      results:
        - {protocol: classify, data: ImageNet-1K, metrics: {top1: 77.39}}

  - name: resnet50.cdl_self_in1k
    description: ResNet-50, cross-entropy with self-distilled CDL.
    method: ce+cdl_self
    data: ImageNet-1K
    recipe: cdl-self-resnet50-in1k

  - name: resnet101.cdl_uni_in1k
    description: ResNet-101, cross-entropy with uniform CDL.
    method: ce+cdl_uni
    data: ImageNet-1K
    recipe: cdl-uni-resnet101-in1k
    paper:
      source: the CDL paper, as quoted in a third party's summary
      results:
        - {protocol: classify, data: ImageNet-1K, metrics: {top1: 78.54}}

  - name: resnet101.cdl_self_in1k
    description: ResNet-101, cross-entropy with self-distilled CDL.
    method: ce+cdl_self
    data: ImageNet-1K
    recipe: cdl-self-resnet101-in1k

  - name: deit_small_patch16_224.cdl_uni_in1k
    description: DeiT-S, cross-entropy with uniform CDL.
    method: ce+cdl_uni
    data: ImageNet-1K
    recipe: cdl-uni-deit-s-in1k
    paper:
      source: the CDL paper, as quoted in a third party's summary, without Mixup and CutMix
      results:
        - {protocol: classify, data: ImageNet-1K, metrics: {top1: 76.88}}

  - name: deit_small_patch16_224.cdl_self_in1k
    description: DeiT-S, cross-entropy with self-distilled CDL.
    method: ce+cdl_self
    data: ImageNet-1K
    recipe: cdl-self-deit-s-in1k

  # The baselines' official downloads. None has been fetched, so none has a sha256.
  - name: resnet50.barlow_in1k
    description: ResNet-50 as released by the authors of Barlow Twins.
    method: barlow
    data: ImageNet-1K
    checkpoint:
      url: https://dl.fbaipublicfiles.com/barlowtwins/ljng/resnet50.pth
      method: barlow
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 73.2}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 79.0}}

  - name: resnet50.vicreg_in1k
    description: ResNet-50 as released by the authors of VICReg.
    method: vicreg
    data: ImageNet-1K
    checkpoint:
      url: https://dl.fbaipublicfiles.com/vicreg/resnet50.pth
      method: vicreg
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 73.2}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 79.1}}

  - name: resnet50.swav_in1k
    description: ResNet-50 as released by the authors of SwAV.
    method: swav
    data: ImageNet-1K
    checkpoint:
      url: https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar
      method: swav
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 75.3}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 79.0}}

  - name: resnet50.dino_in1k
    description: ResNet-50 as released by the authors of DINO.
    method: dino
    data: ImageNet-1K
    checkpoint:
      url: https://dl.fbaipublicfiles.com/dino/dino_resnet50_pretrain/dino_resnet50_pretrain.pth
      method: dino
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 75.3}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 80.3}}

  - name: resnet50.mocov3_in1k
    description: ResNet-50 as released by the authors of MoCo v3.
    method: mocov3
    data: ImageNet-1K
    checkpoint:
      url: https://dl.fbaipublicfiles.com/moco-v3/r-50-1000ep/r-50-1000ep.pth.tar
      method: mocov3
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 71.1}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 79.4}}

  - name: resnet50.simclr_in1k
    description: ResNet-50 as released by the authors of SimCLR.
    method: simclr
    data: ImageNet-1K
    checkpoint:
      url: https://storage.cloud.google.com/simclr-gcs/checkpoints/ResNet50_1x.zip
      method: simclr
      manual: convert it from TensorFlow with tonylins/simclr-converter
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 69.1}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 73.0}}

  - name: resnet50.supcon_in1k
    description: ResNet-50 as released by the authors of SupCon.
    method: supcon
    data: ImageNet-1K
    checkpoint:
      url: https://www.dropbox.com/s/l4a69ececk4spdt/supcon.pth?dl=1
      method: supcon
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 77.9}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 77.8}}

  - name: resnet50.paco_in1k
    description: ResNet-50 as released by the authors of PaCo.
    method: paco
    data: ImageNet-1K
    checkpoint:
      url: https://drive.google.com/file/d/1fBbTWJlM3knjN0SIjrLhQw_TeUuoHsOe/view
      method: paco
      manual: download it in a browser
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 78.7}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 69.4}}

  - name: resnet50.gpaco_in1k
    description: ResNet-50 as released by the authors of GPaCo.
    method: gpaco
    data: ImageNet-1K
    checkpoint:
      url: https://drive.google.com/file/d/1aO_Vo8v0ZRfDFLayVndkO3HJC6ZqIhKh/view
      method: gpaco
      manual: download it in a browser
    paper:
      source: Table 1 of the SupDCL paper
      results:
        - {protocol: linear, data: ImageNet-1K, metrics: {top1: 79.5}}
        - {protocol: transfer, data: mean of 10 data sets, metrics: {top1: 68.8}}

  # Supervised baselines that were made for transfer. The SupDCL paper leaves them out.
  - name: resnet50.trex_in1k
    description: ResNet-50 as released by the authors of t-ReX, their model for transfer.
    method: trex
    data: ImageNet-1K
    license: cc-by-nc-sa-4.0
    checkpoint:
      url: https://download.europe.naverlabs.com/ComputerVision/trex_models/trex.pth
      method: trex
    paper:
      source: the model zoo in the t-ReX repository
      results:
        - {protocol: reported, data: ImageNet-1K, metrics: {top1: 78.0}}

  - name: resnet50.trex_star_in1k
    description: ResNet-50 as released by the authors of t-ReX*, their model for ImageNet accuracy.
    method: trex
    data: ImageNet-1K
    license: cc-by-nc-sa-4.0
    checkpoint:
      url: https://download.europe.naverlabs.com/ComputerVision/trex_models/trexstar.pth
      method: trex
    paper:
      source: the model zoo in the t-ReX repository
      results:
        - {protocol: reported, data: ImageNet-1K, metrics: {top1: 80.2}}
