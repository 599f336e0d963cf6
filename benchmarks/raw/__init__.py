"""SparseQ on raw observations: `python -m benchmarks.raw --help`."""
