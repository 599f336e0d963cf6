"""From a policy to its regret."""
