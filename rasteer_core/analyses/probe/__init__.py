"""Probes: what can be read from each layer, beside what the model says."""
