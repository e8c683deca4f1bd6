"""A plan, which gives components scales, and tokens biases or a read-out; and its file."""

import json
import re
from collections.abc import Iterable, Mapping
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
from rasteer_core.intervention import Intervention, Readout
from rasteer_core.text.reading import decode_text, read_file
from rasteer_core.text.saving import write_file

FORMAT = 3
# A plan is written in the earliest format that holds it, so that as many releases as possible read it.
_FIRST_FORMAT_WITH = {"biases": 2, "readout": 3}
MAX_SCALE = 100.0
MAX_BIAS = 100.0
_MAX_READOUT = 10_000.0
_MAX_BYTES = 50_000_000
_KEYS = ("format", "model", "scales", "biases", "readout", "provenance")
_EXAMPLE = '{"format": 1, "model": "openai-community/gpt2", "scales": {"L9H10": 1.5}}'


@dataclass(frozen=True)
class Plan:
    """Multiply each named component's output by its scale. 0 ablates; components not named keep 1.

    Args:
        model: The hub id or folder of the model that it is for. It also works on the same weights under another name.
        scales: A number from 0 to 100 for each component, such as the head L9H10 or the neuron L6N705.
        provenance: How it was chosen. It is saved with the plan, and ignored when plans are compared.
        biases: By the text of one token, a number from -100 to 100 that is added to its logit at every position.
        readout: By the text of one token, a vector as wide as the model that is added to its row of the unembedding.

    >>> Plan("openai-community/gpt2", {"L9H10": 1.5, "L7H4": 1}).changes
    {'L9H10': 1.5}
    """

    model: str
    scales: Mapping[str, float] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    biases: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    readout: Readout = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        require_type("The scales", self.scales, Mapping, "a dict of names and numbers")
        scales: dict[str, float] = {}
        for given, scale in self.scales.items():
            name = Component.parse(given).name
            if name in scales:
                raise RasteerError(f"The plan names {name} twice. Keep one of them.")
            if not _is_within(scale, 0, MAX_SCALE):
                raise RasteerError(f"The scale of {name} must be a number from 0 to 100, not {scale!r}.")
            scales[name] = float(scale)
        object.__setattr__(self, "scales", MappingProxyType(scales))
        object.__setattr__(self, "biases", MappingProxyType(checked_biases(self.biases)))
        object.__setattr__(self, "readout", MappingProxyType(_checked_readout(self.readout)))

    def __hash__(self) -> int:
        return hash((self.model, self.intervention))

    @property
    def changes(self) -> dict[str, float]:
        """The scales that are not 1."""
        return {name: scale for name, scale in self.scales.items() if scale != 1}

    @property
    def intervention(self) -> Intervention:
        """What the plan does to a forward. Plans that are equal in this give equal results."""
        return Intervention(self.changes, biases=dict(self.biases), readout=dict(self.readout))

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
        tokens = {}
        if texts := [*self.biases, *self.readout]:
            tokens = lazy.applying.tokens_of(find_source(self.model, open_store()), texts)
        intervention = self.intervention.with_scales(self.scales)
        return lazy.applying.steering(model, intervention, tokens, self.model, outline)

    def to_json(self) -> str:
        """The text of the plan's file.

        >>> Plan.from_json(plan.to_json()) == plan
        True
        """
        fields = {"format": 1, "model": self.model, "scales": dict(self.scales)}
        for name, version in _FIRST_FORMAT_WITH.items():
            if by_token := getattr(self, name):
                fields |= {"format": version, name: dict(by_token)}
        extra = {"provenance": dict(self.provenance)} if self.provenance else {}
        # A vector's numbers share one line.
        return re.sub(r"\n {6}(?=-?\d)", " ", json.dumps(fields | extra, indent=2)) + "\n"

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
        if version in _FIRST_FORMAT_WITH.values():  # format 1 has always let other keys pass
            fields.setdefault("scales", {})
            for name in fields.keys() - _KEYS:
                raise RasteerError(f"The plan has the unknown key {name!r}. Its keys are {', '.join(_KEYS)}.")
        valid = {
            "format": version in range(1, FORMAT + 1),
            "model": isinstance(fields.get("model"), str),
            "scales": isinstance(fields.get("scales"), dict),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise RasteerError(f'The plan has no valid "{name}". It should read {_EXAMPLE}')
        by_token = {name: fields.get(name, {}) for name in _FIRST_FORMAT_WITH}
        for name, needed in _FIRST_FORMAT_WITH.items():
            if by_token[name] and fields["format"] < needed:
                raise RasteerError(
                    f'The plan has "{name}", which format {version} cannot hold. Set its "format" to {needed}.'
                )
        provenance = fields.get("provenance")
        return cls(fields["model"], fields["scales"], provenance if isinstance(provenance, dict) else {}, **by_token)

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
        if not _is_within(bias, -MAX_BIAS, MAX_BIAS):
            raise RasteerError(f"The bias of {text!r} must be a number from -100 to 100, not {bias!r}.")
    return {text: float(bias) for text, bias in biases.items() if bias}


def _checked_readout(readout: Readout) -> dict[str, tuple[float, ...]]:
    """The vectors that are not 0."""
    require_type("The read-out", readout, Mapping, "a dict of tokens' texts and lists of numbers")
    rows = {}
    for text, given in readout.items():
        if not isinstance(text, str) or not text:
            raise RasteerError(f"A read-out's key must be the text of one token, not {text!r}.")
        row = given.tolist() if hasattr(given, "tolist") else given
        row = list(row) if isinstance(row, Iterable) else []
        if not row or not all(_is_within(number, -_MAX_READOUT, _MAX_READOUT) for number in row):
            raise RasteerError(f"The read-out of {text!r} must be a list of numbers from -10,000 to 10,000.")
        rows[text] = tuple(map(float, row))
    return {text: row for text, row in rows.items() if any(row)}


def _is_within(number: Any, least: float, most: float) -> bool:
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    return is_number and least <= number <= most


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise RasteerError(f"The plan names {name!r} twice. Keep one of them.")
        fields[name] = value
    return fields
