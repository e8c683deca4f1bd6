"""What only a loaded model shows. It is stored, so that a cached result can tell of it with no weights."""

from dataclasses import dataclass, field

from rasteer_core.engine.models.architectures import is_listed
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.store.cache import model_prefix
from rasteer_core.text.labels import counted, some_of

_MOST_NAMED = 6


@dataclass(frozen=True)
class Facts:
    # Equal for the same weights, wherever and however they are stored.
    fingerprint: str
    # Stored tensors that are no part of the language model, such as a reward head.
    unused: list[str] = field(default_factory=list)
    # Its matrices were stored in bfloat16, so keeping them in that rounds nothing.
    exact_in_bfloat16: bool = False
    # Only in entries that earlier releases stored.
    altered_text: str | None = None


class ModelWarning(UserWarning):
    """Something about the model that bears on every result."""


def facts_key(name: str, revision: str) -> str:
    return f"{model_prefix(name)}facts/{revision}"


def warnings_about(source: Source, facts: Facts | None, dtype: str = "float32") -> list[str]:
    found = []
    if not is_listed(source.config):
        found.append(
            f"The family {source.config['model_type']} is untested. A model of it is used only if, as it loads, its "
            "logits, parts and steering agree with plain transformers."
        )
    if facts and (unused := facts.unused):
        found.append(
            f"The checkpoint has {counted(len(unused), 'tensor')} that its architecture does not use: "
            f"{some_of(unused, _MOST_NAMED)}. Every result is for the model without "
            f"{'them' if len(unused) > 1 else 'it'}."
        )
    if source.has_other_base:
        found.append(f"The adapter is merged onto {source.files[0].name}, and not onto the base that it names.")
    if dtype == "int8" or (dtype == "bfloat16" and not (facts and facts.exact_in_bfloat16)):
        found.append(
            f"The weights are rounded to {dtype}, which makes a slightly different model: a thin margin can flip, "
            "and close ranks can swap."
        )
    return found
