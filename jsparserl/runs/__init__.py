"""The regret loops, and running them over seeds and devices."""
