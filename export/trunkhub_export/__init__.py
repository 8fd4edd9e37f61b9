"""Export feature extractors, and run any model or exported file on images.

`running` runs models and files, and `writing` writes files. `acceleration` and `embedding` use
both. The other modules hold what the two share, such as `Head` and an export's metadata.
"""

import os

import lazy_loader

# ONNX Runtime reads it when it is loaded, and would otherwise report to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
