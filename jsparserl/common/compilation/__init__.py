"""Compiling as little as possible: programs in parts, and a cache of those parts."""
