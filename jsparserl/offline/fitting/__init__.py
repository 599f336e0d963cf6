"""From a log to a policy: `learning.py` is the place to start."""
