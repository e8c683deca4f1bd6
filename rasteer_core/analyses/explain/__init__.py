"""What the model says on one prompt, why, and what would change it."""
