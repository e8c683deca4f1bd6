"""One browser tab: its view, its model and its jobs. Nothing here is shared with another tab."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from rasteer_core.analysis.record import Scan, cached_scan
from rasteer_core.analysis.scores import Ranking, Scoring
from rasteer_core.dashboard.bindings import Bindings
from rasteer_core.dashboard.opening import choice_of, open_workbench
from rasteer_core.dashboard.policy import server_policy
from rasteer_core.dashboard.view import View, from_query, to_query
from rasteer_core.dashboard.waiting import Waiter
from rasteer_core.display import plain_markdown
from rasteer_core.errors import RasteerError
from rasteer_core.plan import Plan
from rasteer_core.progress import if_cached
from rasteer_core.steering.evaluation import opening_example
from rasteer_core.store.results import digest
from rasteer_core.workbench import Workbench

T = TypeVar("T")
_LONG_PROMPT = 400
_visits: "weakref.WeakSet[Visit]" = weakref.WeakSet()


def current_visit() -> "Visit":
    if "visit" not in st.session_state:
        st.session_state["visit"] = Visit()
    return st.session_state["visit"]


class Visit:
    def __init__(self) -> None:
        self.policy, self.waiter, self.bindings = server_policy(), Waiter(), Bindings()
        self.view, self.notices = self._view_in_url()
        # The last plan that was loaded or fitted, so that saving it again keeps its provenance.
        self.adopted: Plan | None = None
        self._opened: tuple[object, Workbench] | None = None
        self._last_good: View | None = None
        self._written: dict[str, str] = {}
        _visits.add(self)

    # The view

    def change(self, **values: Any) -> None:
        """Change the view. What belonged to the old model or task goes with it."""
        stale: dict[str, Any] = {}
        if values.get("model", self.view.model) != self.view.model:
            stale |= {"hand": {}, "component": None, "neurons": 1, "heads": None}
        if values.get("task", self.view.task) != self.view.task:
            stale |= {"prompt": None, "expect": "", "neurons": 1}
        if values.get("prompt", self.view.prompt) != self.view.prompt:
            stale |= {"expect": ""}
        self.view, self.notices = replace(self.view, **stale | values), []

    def bind(self, name: str, shown: Any = ...) -> dict[str, Any]:
        """Arguments that tie a slider, a box or a toggle to a field of the view."""
        value = getattr(self.view, name) if shown is ... else shown
        return {"value": value} | self.bindings.arguments(f"view {name}", value, lambda new: self.change(**{name: new}))

    def bind_choice(self, name: str, options: Iterable[str], shown: Any = ...) -> dict[str, Any]:
        """The same for a select box or radio buttons."""
        bound, listed = self.bind(name, shown), list(options)
        return {"options": listed, "index": listed.index(bound.pop("value")), **bound}

    def bind_pills(self, name: str, options: Iterable[str], shown: Any = ...) -> dict[str, Any]:
        """The same for pills or a segmented control."""
        bound = self.bind(name, shown)
        return {"options": list(options), "default": bound.pop("value"), **bound}

    def _view_in_url(self) -> tuple[View, list[str]]:
        return from_query({"model": self.policy.first_model} | st.query_params.to_dict())

    def follow_history(self) -> None:
        """After Back or Forward the address decides. At any other time it may lag behind the view."""
        # Streamlit's page links leave a bare address in the history. Ours always name the model.
        if getattr(get_script_run_ctx(), "is_history_navigation", False) and st.query_params:
            self.view, self.notices = self._view_in_url()

    def write_url(self) -> None:
        query = {"model": self.view.model} | to_query(self.view)
        # The browser may have reported its address before the last one that we wrote reached it.
        if query != st.query_params.to_dict() or query != self._written:
            st.query_params.from_dict(query)
            self._written = query

    # The model

    @property
    def is_open(self) -> bool:
        return self._opened is not None and self._opened[0] == choice_of(self.view)

    @property
    def bench(self) -> Workbench:
        assert self._opened is not None
        return self._opened[1]

    def open(self, needs_model: bool) -> None:
        """Open the view's model and task. If that fails, say why and go back to what worked."""
        try:
            self._open(needs_model)
        except RasteerError as error:
            first = replace(self.view, model=self.policy.first_model, task=View().task, dtype="auto", bos=True)
            previous = self._last_good or first
            if choice_of(previous) == choice_of(self.view):
                raise
            self.notices.append(f"{error} Going on with {previous.model}.")
            self.view, self._last_good = previous, None
            self.open(needs_model)

    def _open(self, needs_model: bool) -> None:
        view, policy, choice = self.view, self.policy, choice_of(self.view)
        if self.is_open and self.bench.engine.source.is_local:
            # A folder's files can change under the same path.
            again = if_cached(lambda: open_workbench(view, policy, self.bench.task))
            self._opened = self._opened if again and again.engine is self.bench.engine else None
        if not self.is_open:
            key = digest(["open", choice])
            bench = None if self.waiter.job(key) else if_cached(lambda: open_workbench(view, policy))
            bench = bench or self.waiter.essential(key, "Looking up the model", lambda: open_workbench(view, policy))
            if not bench:
                return
            self.waiter.let_go(key)
            self._switch_to(choice, bench)
        bench, scanned = self.bench, self.scan is not None
        self._drop_unknown_components()
        preload = needs_model and not bench.engine.loaded and bench.engine.source.folder() is not None
        if (preload or not (scanned or bench.is_ready)) and bench.engine.weights_available:
            key = digest(["load", id(bench), bench.key("load", {})])
            if self.waiter.essential(key, "Loading the model", lambda: bool(bench.encoded)):
                self.waiter.let_go(key)
        if scanned or bench.is_ready:
            self._last_good = self.view

    def _switch_to(self, choice: object, bench: Workbench) -> None:
        """The old model is freed before the new one loads, unless a classroom or another tab has it."""
        old, self._opened = self._opened, (choice, bench)
        in_use = [other._opened[1].engine for other in list(_visits) if other._opened]
        if old and old[1].engine not in in_use and not self.policy.restricted:
            self.waiter.let_go_of_kept()
            old[1].engine.release()

    def _drop_unknown_components(self) -> None:
        unknown: list[str] = []
        for name in filter(None, [*self.view.hand, self.view.component]):
            try:
                self.bench.shape.find(name)
            except RasteerError as error:
                self.notices += [] if unknown else [f"{error} It was left out."]
                unknown.append(name)
        if unknown:
            hand = {name: scale for name, scale in self.view.hand.items() if name not in unknown}
            self.view = replace(
                self.view, hand=hand, component=None if self.view.component in unknown else self.view.component
            )

    # Results

    def now(self, compute: Callable[[], T], *, slow: bool = False) -> T | None:
        """A result of about one forward. None, with a word on why, while the model is not there."""
        if (found := if_cached(compute)) is not None:
            return found
        if not self.bench.engine.loaded:
            if not self._lacks_weights():
                engine = self.bench.engine
                self.waiter.essential(
                    digest(["weights", id(engine)]), "Loading the model", lambda: bool(engine.model())
                )
            return None
        with st.spinner("Running the model") if slow or len(self.view.prompt or "") > _LONG_PROMPT else nullcontext():
            return self.waiter.at_once(compute)

    def later(self, label: str, settings: Any, compute: Callable[[], T], **options: Any) -> T | None:
        """A result that takes a while, computed behind the page. In a classroom it waits for a button."""
        if not self.bench.engine.loaded and if_cached(compute) is None and self._lacks_weights():
            return None
        if self.policy.restricted:
            options.setdefault("button", f"Compute: {label}")
        return self.waiter.result(self.bench.key(label, {"for": settings}), label, compute, **options)

    def _lacks_weights(self) -> bool:
        if lacking := not self.bench.engine.weights_available:
            name = plain_markdown(self.bench.name)
            st.info(f"This view needs the weights of {name}, which are not on this machine. Stored results still show.")
        return lacking

    @property
    def scan(self) -> Scan | None:
        return cached_scan(self.bench)

    @property
    def scoring(self) -> Scoring:
        record = self.scan
        return self.view.scoring(record is None or record.has_f1)

    @property
    def ranking(self) -> Ranking | None:
        record = self.scan
        return record.rank(self.scoring) if record else None

    @property
    def plan(self) -> Plan:
        """The sliders' plan, with the scales set by hand on top."""
        view, ranking = self.view, self.ranking
        top = ranking.top(view.k, view.scale, view.kind) if ranking and view.k else Plan(self.bench.name)
        if not view.hand:
            return top
        plan = Plan(self.bench.name, {**top.scales, **view.hand}, self.bench.provenance("by hand", {}))
        return self.adopted if self.adopted and self.adopted.scales == plan.scales else plan

    def set_by_hand(self, name: str, scale: float | None) -> None:
        """Give a component a scale of its own, at the front of the list; None takes it away again."""
        others = {other: value for other, value in self.view.hand.items() if other != name}
        self.change(hand=others if scale is None else {name: scale} | others)

    def adopt(self, plan: Plan) -> None:
        self.bench.scales_of(plan)
        self.adopted = plan
        self.change(k=0, hand=dict(plan.scales))

    @property
    def expect(self) -> str | None:
        self.policy.check_text("The expected text", self.view.expect)
        return self.view.expect or None

    def checked(self, prompt: str) -> str:
        self.policy.check_text("The prompt", prompt)
        return prompt

    def prompt(self) -> str | None:
        if self.view.prompt is not None:
            return self.view.prompt
        bench = self.bench
        if self.policy.restricted:  # searching an unwarmed task would hold up the room's sliders
            return (if_cached(lambda: opening_example(bench)) or bench.task.split("test")[0]).prompt
        example = self.now(lambda: opening_example(bench), slow=True)
        return example.prompt if example else None
