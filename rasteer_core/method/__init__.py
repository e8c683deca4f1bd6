"""The mathematics of *Failure by Interference* (Rai, Miller, Moran and Yao, NeurIPS 2025, arXiv:2507.00322).

Arrays go in and arrays come out. In the order that RaSTEER uses them:

1. `lens`: read one head's or neuron's output as logits.
2. `accuracy`: Algorithm 1. How often do those logits prefer the answer?
3. `promotion`: Algorithm 2. Do they promote the answer when they should, and only then?
4. `ranking`: order the components by the two.
5. `steering`: scale up the best.

`reading`, `head_reading` and `neuron_filter` make steps 1 to 3 fast. `patching` is the paper's circuit baseline.

The rest is ours, and is here because several analyses share it. `judge` says when the model is right on a `row`, and by
what margin. A `pair` sets a prompt beside its counterfactual, `softmax_fit` is the one convex fit, and `intervals`
gives the error bars. What only one analysis needs is in its own folder, under `analyses/`.
"""
