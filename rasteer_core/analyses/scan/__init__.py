"""Which heads and neurons give the answer reliably, read through the logit lens."""
