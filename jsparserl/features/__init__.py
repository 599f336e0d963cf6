"""What a learner knows of the actions: their features, and the best of them for given weights."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["action_sets"])[0]
