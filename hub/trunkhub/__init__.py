"""Load image backbones as timm does, and read the data and formats that every layer shares."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, which keeps torch out
# of processes that only run ONNX files.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
