"""The model: finding it, loading it, and running it with scales."""
