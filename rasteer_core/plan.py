"""A plan, which maps components to scales and tokens to biases, and its file."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from types import MappingProxyType
from typing import Any

from rasteer_core.components import Component
from rasteer_core.engine.models import lazy
from rasteer_core.engine.models.sizes import outline_of
from rasteer_core.engine.models.source import find_source
from rasteer_core.engine.store.cache import open_store
from rasteer_core.errors import RasteerError, require_type
from rasteer_core.text.reading import decode_text, read_file
from rasteer_core.text.saving import write_file

# A plan without biases is still written as format 1, which every release reads.
FORMAT = 2
MAX_SCALE = MAX_BIAS = 100.0
_MAX_BYTES = 50_000_000
_KEYS = ("format", "model", "scales", "biases", "provenance")
_EXAMPLE = '{"format": 1, "model": "openai-community/gpt2", "scales": {"L9H10": 1.5}}'


@dataclass(frozen=True)
class Plan:
    """Multiply each named component's output by its scale. 0 ablates; components not named keep 1.

    Args:
        model: The hub id or folder of the model that it is for. It also works on the same weights under another name.
        scales: A number from 0 to 100 for each component, such as the head L9H10 or the neuron L6N705.
        provenance: How it was chosen. It is saved with the plan, and ignored when plans are compared.
        biases: By the text of one token, a number from -100 to 100 that is added to its logit at every position.

    >>> Plan("openai-community/gpt2", {"L9H10": 1.5, "L7H4": 1}).changes
    {'L9H10': 1.5}
    """

    model: str
    scales: Mapping[str, float] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    biases: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        require_type("The scales", self.scales, Mapping, "a dict of names and numbers")
        scales: dict[str, float] = {}
        for given, scale in self.scales.items():
            name = Component.parse(given).name
            if name in scales:
                raise RasteerError(f"The plan names {name} twice. Keep one of them.")
            if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 <= scale <= MAX_SCALE:
                raise RasteerError(f"The scale of {name} must be a number from 0 to 100, not {scale!r}.")
            scales[name] = float(scale)
        object.__setattr__(self, "scales", MappingProxyType(scales))
        object.__setattr__(self, "biases", MappingProxyType(checked_biases(self.biases)))

    def __hash__(self) -> int:
        return hash((self.model, frozenset(self.scales.items()), frozenset(self.biases.items())))

    @property
    def changes(self) -> dict[str, float]:
        """The scales that are not 1. Plans with equal changes and biases give equal results."""
        return {name: scale for name, scale in self.scales.items() if scale != 1}

    def applied_to(self, model: Any) -> AbstractContextManager[Any]:
        """Steer your own transformers model for the length of a `with` block. Its weights are never changed.

        Args:
            model: A model of the same family and shape as the plan's, such as a fine-tune of it.

        Returns:
            A context manager that gives the model. However the block ends, no hook is left behind.

        >>> from transformers import AutoModelForCausalLM
        >>> model = AutoModelForCausalLM.from_pretrained(study.export(Plan(plan.model), "unsteered"))
        >>> with plan.applied_to(model):
        ...     steered = model(**model.dummy_inputs).logits
        >>> steered.equal(model(**model.dummy_inputs).logits)
        False
        """
        outline = self.provenance.get("outline") if self.provenance.get("model") == self.model else None
        with suppress(RasteerError):  # its model may be gone, and then only the components' names can be checked
            outline = outline or outline_of(find_source(self.model, open_store()).config)
        by_token = {}
        if self.biases:
            source = find_source(self.model, open_store())
            by_token = lazy.applying.biases_by_token(source, self.biases)
        return lazy.applying.steering(model, self.scales, by_token, self.model, outline)

    def to_json(self) -> str:
        """The text of the plan's file.

        >>> Plan.from_json(plan.to_json()) == plan
        True
        """
        fields = {"format": 1, "model": self.model, "scales": dict(self.scales)}
        fields |= {"format": FORMAT, "biases": dict(self.biases)} if self.biases else {}
        extra = {"provenance": dict(self.provenance)} if self.provenance else {}
        return json.dumps(fields | extra, indent=2) + "\n"

    def save(self, path: str | Path) -> None:
        """Write the plan to `path`. If that fails, a file that was there is left as it was.

        >>> plan.save("plan.json")
        """
        write_file(path, self.to_json().encode())

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        """The plan that `text` holds. Anything else raises RasteerError.

        >>> Plan.from_json('{"format": 1, "model": "gpt2", "scales": {"L9H10": 2}}').changes
        {'L9H10': 2.0}
        """
        try:
            fields = json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise RasteerError(f"The plan is not valid JSON ({error}). It should read {_EXAMPLE}") from error
        if not isinstance(fields, dict):
            raise RasteerError(f"The plan is not a JSON object. It should read {_EXAMPLE}")
        version = fields.get("format") if type(fields.get("format")) in (int, float) else None
        if version and version > FORMAT:
            raise RasteerError(
                f"The plan has format {version}, and this release reads format {FORMAT}. Upgrade RaSTEER Explorer."
            )
        if version == FORMAT:  # format 1 has always let other keys pass
            fields.setdefault("scales", {})
            for name in fields.keys() - _KEYS:
                raise RasteerError(f"The plan has the unknown key {name!r}. Its keys are {', '.join(_KEYS)}.")
        valid = {
            "format": version in (1, FORMAT),
            "model": isinstance(fields.get("model"), str),
            "scales": isinstance(fields.get("scales"), dict),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise RasteerError(f'The plan has no valid "{name}". It should read {_EXAMPLE}')
        biases = fields.get("biases", {})
        if biases and version == 1:
            raise RasteerError('The plan has biases, which format 1 cannot hold. Set its "format" to 2.')
        provenance = fields.get("provenance")
        return cls(fields["model"], fields["scales"], provenance if isinstance(provenance, dict) else {}, biases=biases)

    @classmethod
    def load(cls, path: str | Path) -> "Plan":
        """The plan that was saved at `path`.

        >>> plan.save("plan.json")
        >>> Plan.load("plan.json") == plan
        True
        """
        return cls.from_json(decode_text(read_file(path, _MAX_BYTES), str(path)))


def checked_biases(biases: Mapping[str, float]) -> dict[str, float]:
    """Those that are not 0."""
    require_type("The biases", biases, Mapping, "a dict of tokens' texts and numbers")
    for text, bias in biases.items():
        if not isinstance(text, str) or not text:
            raise RasteerError(f"A bias's key must be the text of one token, not {text!r}.")
        if isinstance(bias, bool) or not isinstance(bias, Real) or not -MAX_BIAS <= bias <= MAX_BIAS:
            raise RasteerError(f"The bias of {text!r} must be a number from -100 to 100, not {bias!r}.")
    return {text: float(bias) for text, bias in biases.items() if bias}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise RasteerError(f"The plan names {name!r} twice. Keep one of them.")
        fields[name] = value
    return fields
