"""What a step of the lesson holds. Its fields are in the order in which a reader meets them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.drawing.style import Chart


@dataclass(frozen=True)
class Figure:
    # It says whether the model is steered.
    title: str
    chart: Callable[[], Chart]
    # How to read it.
    caption: str = ""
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
    # The glossary's terms that this step is the first to use: two at most.
    terms: tuple[str, ...] = ()
    idea: str
    prompts: Sequence[str] = ()
    # A step that cannot be done on this model has no question, and its result says why.
    question: str = ""
    options: Sequence[str] = ()
    answer: str = ""
    result: str
    routes: Routes | None = None
    figures: Sequence[Figure] = ()
    detail: str = ""
    has_board: bool = False
    # For each challenge, a line that meets it on this model, or nothing. Only the key shows them.
    solutions: Sequence[str] = ()
    # Only to a page that gives away no later step. The conclusion links to the others.
    link: Link | None = None
    # The worksheet's open question, and the key's answer to it.
    why: str = ""
    because: str = ""
    # Its part of the conclusion, in plain words.
    moral: str = ""
