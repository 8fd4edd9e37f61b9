description: Few-shot pretraining of WideResNet-28-10; DATA is miniimagenet::classes=base
extend: fewshot-cub
image_size: 84  # our choice: the benchmark's usual size, where the supplement's table 1 says 224
