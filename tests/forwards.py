"""Short ways to reach the passes from a test."""

from rasteer_core.engine.forward import read_logits
from rasteer_core.intervention import Intervention


def next_logits(runner, tokens, scales):
    return read_logits(runner, [(tuple(tokens), Intervention(scales))], lambda _, logits: logits)[0]
