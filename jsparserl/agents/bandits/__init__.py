"""Bandit learners, which have a loop of their own: one file for each."""
