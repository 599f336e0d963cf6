"""Compiling as little as possible: programs in stages, and a cache of those stages."""
