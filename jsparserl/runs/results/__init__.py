"""Results of runs: statistics, files and plots."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["statistics"])[0]
