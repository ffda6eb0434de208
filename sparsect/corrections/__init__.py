"""What raw data need before they are reconstructed. `correct` does all that is safe by default."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
