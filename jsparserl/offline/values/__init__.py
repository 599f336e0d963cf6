"""From a log and a policy to its value: `evaluation.py` is the place to start."""
