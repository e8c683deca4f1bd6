"""How much every head and neuron matters over a task."""
