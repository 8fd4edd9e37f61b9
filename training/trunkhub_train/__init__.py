"""Train backbones with SupDCL, CDL and their baselines."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
