"""What the model does without a set of components."""
