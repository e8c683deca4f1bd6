"""A close look at one head, neuron or MLP."""
