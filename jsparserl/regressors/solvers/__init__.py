"""The Lasso by proximal gradient on working sets. It knows nothing of MDPs."""
