"""The method's fixed numbers."""

# A neuron is scored only if a candidate is this near the top or the bottom of its static projection.
FILTER_RANK = 50
# With the gate on, a prompt counts only if the best candidate is this near the top of the lens logits.
GATE_RANK = 100
# The record decides promotion for every τ from the lowest up.
LOWEST_TAU = 0.4
HIGHEST_TAU = 0.9
