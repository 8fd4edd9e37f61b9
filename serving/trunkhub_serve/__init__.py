"""Put a model to work: predict classes, keep a gallery of images, search it, and serve both."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
