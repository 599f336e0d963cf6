"""The model, its policies, exact planning and simulation."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["policies"])[0]
