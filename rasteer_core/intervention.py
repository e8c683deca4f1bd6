"""What is done to a forward. Every pass takes one of these, and it makes the cache key of what it changes."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rasteer_core.replacement import Replacement

# By a token's text, a vector that is added to its row of the unembedding.
Readout = Mapping[str, tuple[float, ...]]


@dataclass(frozen=True)
class Intervention:
    """Activations are scaled, then offset, then replaced. `engine/models/edits.py` makes the hooks that do it."""

    scales: Mapping[str, float] = field(default_factory=dict)
    # For some heads, a vector that is added to z at every position.
    offsets: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # By a token's text, what is added to its logit at every position, after any cap.
    biases: Mapping[str, float] = field(default_factory=dict)
    # By layer, a vector that is added to the residual stream after it, at every position.
    vectors: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    replacements: tuple[Replacement, ...] = ()
    readout: Readout = field(default_factory=dict)

    def __hash__(self) -> int:
        mappings = (self.scales, self.offsets, self.biases, self.vectors, self.readout)
        return hash((self.replacements, *(frozenset(values.items()) for values in mappings)))

    def __bool__(self) -> bool:
        return self != UNSTEERED

    @property
    def settings(self) -> dict[str, Any]:
        """For a provenance and its key. Only what is used is named, so a new field changes no stored key."""
        assert not self.replacements, "An analysis that replaces activations says which in its own settings."
        # A read-out has thousands of numbers, so a digest stands for each token's vector.
        digests = {text: hashlib.sha256(repr(row).encode()).hexdigest()[:16] for text, row in self.readout.items()}
        named = asdict(replace(self, readout={})) | {"readout": digests}
        return {name: value for name, value in named.items() if value or name == "scales"}

    @property
    def inside(self) -> "Intervention":
        """All that acts before the unembedding."""
        return replace(self, biases={}, readout={})

    @property
    def steering(self) -> "Intervention":
        """All but the replacements: what is the same at every position."""
        return replace(self, replacements=()) if self.replacements else self

    @property
    def first_replaced(self) -> int:
        """The tokens before this position are computed as under `steering` alone."""
        return min((replacement.positions.start for replacement in self.replacements), default=0)

    def replacing(self, *replacements: Replacement) -> "Intervention":
        return replace(self, replacements=self.replacements + replacements)

    def after(self, fed: tuple[int, ...]) -> "Intervention":
        """For a prompt that goes on with an answer's first tokens. Any other run goes on with them too."""
        if not (fed and self.replacements):
            return self
        return replace(self, replacements=tuple(replacement.after(fed) for replacement in self.replacements))

    def multiplied(self, names: Iterable[str], factor: float) -> "Intervention":
        return self.with_scales({name: round(self.scales.get(name, 1.0) * factor, 6) for name in names})

    def with_scales(self, scales: Mapping[str, float]) -> "Intervention":
        return replace(self, scales={**self.scales, **scales})

    def with_biases(self, biases: Mapping[str, float]) -> "Intervention":
        return replace(self, biases={text: bias for text, bias in biases.items() if bias})

    def with_readout(self, readout: Mapping[str, Sequence[float]], strength: float = 1.0) -> "Intervention":
        """What a read-out adds to a logit is in proportion to its strength, before any cap."""
        rows = {text: tuple(float(strength * number) for number in row) for text, row in readout.items()}
        return replace(self, readout={text: row for text, row in rows.items() if any(row)})


UNSTEERED = Intervention()


def steers(settings: Mapping[str, Any]) -> bool:
    """Whether a result with these settings was computed under a plan."""
    return any(settings.get(name) for name in ("scales", "biases", "readout"))
