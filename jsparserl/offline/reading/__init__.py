"""From a file or a DataFrame to a log: `loading.py` is the place to start."""
