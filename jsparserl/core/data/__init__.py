"""What a learner has seen, in the forms that regressions read."""
