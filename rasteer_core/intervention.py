"""What is done to a forward. Every pass takes one of these, and it makes the cache key of what it changes."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rasteer_core.replacement import Replacement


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

    def __hash__(self) -> int:
        mappings = (self.scales, self.offsets, self.biases, self.vectors)
        return hash((self.replacements, *(frozenset(values.items()) for values in mappings)))

    def __bool__(self) -> bool:
        return self != UNSTEERED

    @property
    def settings(self) -> dict[str, Any]:
        """For a provenance and its key. Only what is used is named, so a new field changes no stored key."""
        assert not self.replacements, "An analysis that replaces activations says which in its own settings."
        return {name: value for name, value in asdict(self).items() if value or name == "scales"}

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


UNSTEERED = Intervention()


def steers(settings: Mapping[str, Any]) -> bool:
    """Whether a result with these settings was computed under a plan."""
    return bool(settings.get("scales") or settings.get("biases"))
