"""What a step of the lesson holds. Its fields are in the order in which a reader meets them."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rasteer_core.drawing.style import Chart


@dataclass(frozen=True)
class Figure:
    # How to read it.
    caption: str
    chart: Callable[[], Chart]
    # Where it is not of the lesson's own task.
    provenance: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Link:
    """Another page, and the settings with which it shows what the lesson found."""

    label: str
    page: str
    view: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Step:
    # The glossary's terms that this step is the first to use.
    terms: tuple[str, ...] = ()
    shows_model: bool = False
    idea: str
    prompt: str | None = None
    # A step that cannot be done on this model has no question, and its result says why.
    question: str = ""
    options: Sequence[str] = ()
    answer: str = ""
    # Terms that only the result uses, and that would hint at the answer.
    result_terms: tuple[str, ...] = ()
    result: str
    figures: Sequence[Figure] = ()
    detail: str = ""
    has_board: bool = False
    # Only to a page that gives away no later step. The conclusion links to the others.
    link: Link | None = None
    # The worksheet's open question, and the key's answer to it.
    why: str = ""
    because: str = ""


def option_for(value: float, edges: Sequence[float], options: Sequence[str]) -> str:
    """The options are in rising order, and each edge is where the next one begins."""
    return options[bisect_right(edges, value)]
