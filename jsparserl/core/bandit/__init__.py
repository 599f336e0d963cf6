"""Sparse linear bandits: the model, and the fits that learners update round by round."""
