"""Plans that are learned. This is our extension of the paper."""
