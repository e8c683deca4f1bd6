"""Everything that decides what a page shows, and its form in the URL."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rasteer_core.analyses.explain.board import MAX_TOP_K
from rasteer_core.analyses.explain.grouping import ELSEWHERE, HEADS, HERE, MLPS, OTHER, REST
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.components import KINDS, Component
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.weights import DTYPES
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.registry import EXPERIMENTS, HUMANEVAL
from rasteer_core.method.effects import EFFECTS
from rasteer_core.method.promotion import HIGHEST_TAU, LOWEST_TAU, METRICS
from rasteer_core.method.recipe import LEARNED, Recipe
from rasteer_core.plan import MAX_SCALE, checked_biases
from rasteer_core.tasks.registry import BUILT_IN, DEFAULT_TASK
from rasteer_core.teaching.lesson import LESSON

UPLOAD_PREFIX = "upload-"
GROUPS = {"here": HERE, "elsewhere": ELSEWHERE, "other": OTHER, "heads": HEADS, "mlps": MLPS, "rest": REST}
SHOWS = {
    "heads": "Heads",
    "neurons": "Neurons",
    "scatter": "Precision and recall",
    "spread": "Distribution",
    "effects": "Effects",
}
TOOLS = {
    "prompts": "Fixed and broken",
    "hand": "By hand",
    "ablate": "Ablate",
    "generate": "Continuation",
    "fit": "Fit a plan",
    "save": "Save and share",
}
CLOSER_LOOKS = ("tokens", "sensitivity", "sources", "attention", "layers", "tried")
COLOURS = {"accuracy": "Accuracy", "type": "Type"}
LENS_CELLS = {"token": "The top token", "rank": "The expected token's rank"}
CIRCUITS = {"tokens": "Between tokens", "heads": "Between heads"}
ORIGINS = ("fitted", "loaded")
REMEDIES = ("top-k", "biases", "readout")
NO_PLAN: Mapping[str, Any] = {
    "k": 0,
    "hand": {},
    "bias": 0.0,
    "biases": {},
    "readout": 0.0,
    "vectors": None,
    "origin": None,
}


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return text

    return parse


def _number(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise ValueError(f"it must be a {'whole ' * (kind is int)}number from {low:g} to {high:g}")
        return value

    return parse


def _flag(text: str) -> bool:
    return _one_of("0", "1")(text) == "1"


def _task(text: str) -> str:
    """Never a path: a link must not make the server read a file as a task."""
    return text if text.startswith(UPLOAD_PREFIX) and text.isascii() and len(text) < 64 else _one_of(*BUILT_IN)(text)


def _scales(text: str) -> dict[str, float]:
    pairs = [part.partition("x") for part in text.split("_") if part]
    return {Component.parse(name).name: _number(float, 0, MAX_SCALE)(scale) for name, _, scale in pairs}


def _components(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(Component.parse(name).name for name in text.split("_")))


def _digest(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise ValueError("it must be the name that this server gave to a read-out")
    return text


def _route(text: str) -> str:
    return str(Route.parse(text))


def _guesses(text: str) -> str:
    if not re.fullmatch(f"[a-z0-9-]{{0,{len(LESSON)}}}", text):
        raise ValueError("it must have a letter or - for each step")
    return text


def _setting(default: Any, parse: Callable[[str], Any]) -> Any:
    return field(default_factory=lambda: default, metadata={"parse": parse})


@dataclass(frozen=True)
class View:
    """A field's name is its name in the URL."""

    model: str = _setting(DEFAULT_MODEL, str)
    # For an adapter: the model that it is merged onto, in place of the one that it names.
    base: str | None = _setting(None, str)
    task: str = _setting(DEFAULT_TASK, _task)
    dtype: str = _setting("auto", _one_of(*DTYPES))
    bos: bool = _setting(True, _flag)
    chat: bool = _setting(False, _flag)
    # None is the first test prompt that the model gets wrong.
    prompt: str | None = _setting(None, str)
    expect: str = _setting("", str)
    against: str = _setting("", str)
    # Where either was typed for another prompt than this one: a digest of that prompt.
    expect_for: str = _setting("", str)
    against_for: str = _setting("", str)
    k: int = _setting(0, _number(int, 0, MAX_TOP_K))
    scale: float = _setting(1.5, _number(float, 1, 2))
    kind: str = _setting("heads", _one_of(*KINDS))
    rank: str = _setting("reliability", _one_of("reliability", *EFFECTS))
    hand: Mapping[str, float] = _setting({}, _scales)
    # The share of the token biases that is on. Without any of its own, they are those fitted on the task.
    bias: float = _setting(0.0, _number(float, 0, 1))
    biases: Mapping[str, float] = _setting({}, lambda text: checked_biases(json.loads(text)))
    # The same for a read-out. One of its own is too long for a link, so `vectors` names it on this server.
    readout: float = _setting(0.0, _number(float, 0, 1))
    vectors: str | None = _setting(None, _digest)
    # Whose sliders the board shows. Those of the others stay where they are.
    remedy: str = _setting("top-k", _one_of(*REMEDIES))
    # Where the scales in `hand` and the biases came from, if they were not set one by one.
    origin: str | None = _setting(None, _one_of(*ORIGINS))
    metric: str = _setting("f1", _one_of(*METRICS))
    threshold: float = _setting(0.7, _number(float, 0, 1))
    tau: float = _setting(0.5, _number(float, LOWEST_TAU, HIGHEST_TAU))
    gate: bool = _setting(True, _flag)
    group: str | None = _setting(None, _one_of(*GROUPS))
    component: str | None = _setting(None, lambda text: Component.parse(text).name)
    # The cell of its attention map that is explained. None is the last token, and the one that it attends to most.
    query: int | None = _setting(None, _number(int, 0, 10**7))
    key: int | None = _setting(None, _number(int, 0, 10**7))
    # The closer looks that are open on Explain.
    more: tuple[str, ...] = _setting((), lambda text: tuple(map(_one_of(*CLOSER_LOOKS), text.split("_"))))
    # Whose sources colour the prompt. None is all the heads.
    reader: str | None = _setting(None, lambda text: Component.parse(text).name)
    lens: str = _setting("token", _one_of(*LENS_CELLS))
    show: str = _setting("heads", _one_of(*SHOWS))
    colour: str = _setting("accuracy", _one_of(*COLOURS))
    # The effect that Components shows. None is the best that the task has.
    effect: str | None = _setting(None, _one_of(*EFFECTS))
    neurons: int = _setting(1, _number(int, 1, 10**6))
    # On Mechanism: which pair, counted from 1, or else two answers that the reader chose.
    pair: int | None = _setting(None, _number(int, 1, 100))
    first: str | None = _setting(None, str)
    second: str | None = _setting(None, str)
    # The factor that curves and accuracy are broken down by.
    by: str | None = _setting(None, str)
    # A second factor, for accuracy as a heatmap.
    across: str | None = _setting(None, str)
    # On Mechanism: the factor that probes read in place of the answer, and whether components' curves are open.
    read: str | None = _setting(None, str)
    curves: bool = _setting(False, _flag)
    # On Circuit: how many edges are drawn, the rank of the one that is cut, and the typed counterfactual.
    edges: int | None = _setting(None, _number(int, 1, 10**9))
    edge: int | None = _setting(None, _number(int, 1, 10**9))
    counterfactual: str = _setting("", str)
    between: str = _setting("tokens", _one_of(*CIRCUITS))
    # Between tokens: the changed bracket's position, how many arcs are drawn, the chosen one, and what is blocked.
    bracket: int | None = _setting(None, _number(int, 0, 10**7))
    routes: int | None = _setting(None, _number(int, 1, 10**9))
    route: str | None = _setting(None, _route)
    block: tuple[str, ...] = _setting((), lambda text: tuple(dict.fromkeys(map(_route, text.split("_")))))
    map: bool = _setting(False, _flag)
    split: str = _setting("dev", _one_of("dev", "test"))
    # The map is on the board, so with it no tool is open.
    tool: str = _setting("map", _one_of("map", *TOOLS))
    ablate: tuple[str, ...] = _setting((), _components)
    tokens: int = _setting(12, _number(int, 1, 128))
    guard: bool = _setting(False, _flag)
    heads: int | None = _setting(None, _number(int, 1, 10**5))
    cost: float = _setting(100 * Recipe.max_cost, _number(float, 0.1, 100))
    learn: str = _setting(Recipe.learn, _one_of(*LEARNED))
    given: bool = _setting(False, _flag)
    experiment: str = _setting("top-k", _one_of(*EXPERIMENTS, HUMANEVAL))
    quick: bool = _setting(True, _flag)
    step: int = _setting(1, _number(int, 1, len(LESSON) + 1))
    # The option predicted at each step of the lesson, as a letter, with - for none yet.
    guesses: str = _setting("", _guesses)
    # The line with which the reader tries to fool the model. Empty is the lesson's own.
    line: str = _setting("", str)
    # The page was opened from the lesson, and links back to it.
    lesson: bool = _setting(False, _flag)

    @property
    def has_plan(self) -> bool:
        return bool((self.k and self.scale > 1) or self.hand or self.bias or self.readout)

    @property
    def usual_remedy(self) -> str:
        """The one that a link opens on, unless it says otherwise."""
        if self.readout or self.vectors:
            return "readout"
        return "biases" if self.bias or self.biases else "top-k"

    def recipe(self, all_heads: int) -> Recipe:
        is_limited = self.heads and self.heads < all_heads and self.learn in ("scales", "both")
        return Recipe(max_heads=self.heads if is_limited else None, max_cost=self.cost / 100, learn=self.learn)

    def scoring(self, has_f1: bool) -> Scoring:
        # The default is left as None, so that the dashboard shares cached experiments with the command line.
        return Scoring(self.metric if has_f1 and self.metric != "f1" else None, self.threshold, self.tau, self.gate)


def to_query(view: View) -> dict[str, str]:
    """Only what differs from the defaults, so that links stay short."""

    def text(name: str, value: Any) -> str:
        if name == "biases":
            return json.dumps(dict(value), ensure_ascii=False, separators=(",", ":"))
        if isinstance(value, tuple):
            return "_".join(value)
        if isinstance(value, Mapping):
            return "_".join(f"{name}x{scale!r}" for name, scale in value.items())
        return str(int(value) if isinstance(value, bool) else value)

    # A link with an edge opens on the heads, unless it says otherwise.
    usual = vars(View(between="heads" if view.edges or view.edge else "tokens", remedy=view.usual_remedy))
    return {name: text(name, value) for name, value in vars(view).items() if value != usual[name]}


def from_query(query: Mapping[str, str]) -> tuple[View, list[str]]:
    """A bad value gives a notice and the default."""
    values = {}
    notices = []
    for setting in fields(View):
        if setting.name in query:
            try:
                values[setting.name] = setting.metadata["parse"](query[setting.name])
            except (ValueError, RecursionError, RasteerError) as error:
                given = query[setting.name][:40]
                reason = str(error)[:200].rstrip(".")
                notices.append(f"The link's {setting.name}={given!r} was ignored: {reason}. The default is used.")
    # A link that sets one of Explain's figures opens it.
    opened = [look for name, look in (("reader", "sources"), ("lens", "layers")) if name in values]
    values["more"] = tuple(dict.fromkeys([*values.get("more", ()), *opened]))
    if "between" not in query and values.keys() & {"edges", "edge"}:
        values["between"] = "heads"
    values.setdefault("remedy", View(**values).usual_remedy)
    return View(**values), notices
