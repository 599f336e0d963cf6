"""Action sets that are too large to enumerate, with every question answered in closed form."""
