"""Section 3: the hard instance, the bounds, their proof's measurements, and the natural learner."""
