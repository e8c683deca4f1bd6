"""One browser tab: its URL's state, its open model and its jobs, and what a page reads from the three together."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import streamlit as st

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask, ask_for
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.effects.effects import Effects, effects
from rasteer_core.analyses.explain.board import MAX_TOP_K, share_of
from rasteer_core.analyses.fit.fit import BIASES_ALONE, READOUT, fit
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.analyses.scan.scan import Scan, scan
from rasteer_core.analyses.steer.evaluation import opening_example
from rasteer_core.components import Component
from rasteer_core.dashboard.state.jobs import Jobs
from rasteer_core.dashboard.state.open_model import OpenModel
from rasteer_core.dashboard.state.person import current_person
from rasteer_core.dashboard.state.policy import server_policy
from rasteer_core.dashboard.state.uploads import find_readout, keep_readout
from rasteer_core.dashboard.state.url import UrlState
from rasteer_core.dashboard.state.view import View
from rasteer_core.intervention import UNSTEERED, Intervention, Readout
from rasteer_core.plan import Plan
from rasteer_core.tasks.task import Example
from rasteer_core.text.labels import plain_markdown

T = TypeVar("T")
_LONG_PROMPT = 400


def current_visit() -> "Visit":
    if "visit" not in st.session_state:
        st.session_state["visit"] = Visit()
    return st.session_state["visit"]


class Visit:
    def __init__(self) -> None:
        self.policy = server_policy()
        self.person = current_person()
        self.jobs = Jobs(self.person)
        self.url = UrlState(self.policy.first_model)
        self.model = OpenModel(self.url, self.jobs, self.policy)
        # The last plan that was loaded or fitted, so that saving it again keeps its provenance.
        self.adopted: Plan | None = None

    @property
    def view(self) -> View:
        return self.url.view

    @property
    def setup(self) -> Setup:
        return self.model.setup

    def now(self, query: Query[T], *, slow: bool = False) -> T | None:
        """A result of about one forward. None, with a word on why, while the model is not there."""
        if (found := query.stored()) is not None:
            return found
        if not (weights := self.setup.weights).loaded:
            if not self._lacks_weights():
                self.jobs.essential(f"weights {id(weights)}", "Loading the model", lambda: bool(weights.load()))
            return None
        with st.spinner("Running the model") if slow or len(self.view.prompt or "") > _LONG_PROMPT else nullcontext():
            return self.jobs.at_once(query.compute)

    def later(self, label: str, query: Query[T], **options: Any) -> T | None:
        """A result that takes a while, computed behind the page. In a classroom it waits for a button."""
        if not self.setup.weights.loaded and query.stored() is None and self._lacks_weights():
            return None
        if self.policy.restricted:
            options.setdefault("button", f"Compute: {label}")
        return self.jobs.result(label, query, **options)

    def soon(self, label: str, query: Query[T]) -> T | None:
        """A result of a few forwards: as `now`, but for a class or a long prompt it follows behind the page."""
        if self.policy.restricted or len(self.view.prompt or "") > _LONG_PROMPT:
            return self.later(label, query, button=None, essential=True)
        return self.now(query, slow=True)

    def _lacks_weights(self) -> bool:
        if lacking := not self.setup.weights.available:
            name = plain_markdown(self.setup.name)
            st.info(f"This view needs the weights of {name}, which are not on this machine. Stored results still show.")
        return lacking

    @property
    def scan(self) -> Scan | None:
        return scan(self.setup).stored()

    @property
    def scoring(self) -> Scoring:
        record = self.scan
        return self.view.scoring(record is None or record.has_f1)

    @property
    def ranking(self) -> Ranking | None:
        record = self.scan
        return record.rank(self.scoring) if record else None

    @property
    def _ranked_effects(self) -> Effects | None:
        """The effects, if the sliders are to take from one of them and it has been measured."""
        found = None if self.view.rank == "reliability" else effects(self.setup).stored()
        return found if found and self.view.rank in found.available else None

    @property
    def order(self) -> list[Component]:
        """What the Top-k slider takes from. It is empty until the chosen ranking is there."""
        view = self.view
        if by_effect := self._ranked_effects:
            return by_effect.order(view.rank, view.kind)[:MAX_TOP_K]
        ranking = self.ranking if view.rank == "reliability" else None
        return ranking.of_kind(view.kind)[:MAX_TOP_K] if ranking else []

    @property
    def whole_biases(self) -> Mapping[str, float]:
        """What the biases' slider gives a share of."""
        fitted = None if self.view.biases else fit(self.setup, BIASES_ALONE).stored()
        return fitted.biases if fitted else self.view.biases

    @property
    def whole_readout(self) -> Readout:
        if self.view.vectors:
            return find_readout(self.view.vectors)
        fitted = fit(self.setup, READOUT).stored()
        return fitted.intervention.readout if fitted else {}

    @property
    def plan(self) -> Plan:
        """The sliders' plan, with the scales set by hand on top."""
        view = self.view
        top = Plan(self.setup.name)
        if view.k and (by_effect := self._ranked_effects):
            top = by_effect.top(view.k, view.scale, view.kind, view.rank)
        elif view.k and view.rank == "reliability" and (ranking := self.ranking):
            top = ranking.top(view.k, view.scale, view.kind)
        if not (view.hand or view.bias or view.readout):
            return top
        plan = Plan(
            self.setup.name,
            {**top.scales, **view.hand},
            self.setup.provenance("by hand", {}),
            biases=share_of(self.whole_biases, view.bias),
            readout=UNSTEERED.with_readout(self.whole_readout, view.readout).readout if view.readout else {},
        )
        return self.adopted if self.adopted and replace(self.adopted, model=plan.model) == plan else plan

    @property
    def intervention(self) -> Intervention:
        return self.plan.intervention

    def set_by_hand(self, name: str, scale: float | None) -> None:
        """Give a component a scale of its own, at the front of the list; None takes it away again."""
        others = {other: value for other, value in self.view.hand.items() if other != name}
        self.url.change(hand=others if scale is None else {name: scale} | others)

    def open_component(self, name: str) -> None:
        self.url.change(component=name)

    def choose_example(self, example: Example) -> None:
        ask = ask_for(self.setup.task, example)
        self.url.choose_prompt(ask.prompt, ask.expect or "", ask.against or "")

    def adopt(self, plan: Plan, origin: str) -> None:
        self.setup.intervention_of(plan)
        self.adopted = plan
        self.url.change(
            k=0,
            hand=dict(plan.scales),
            biases=dict(plan.biases),
            bias=float(bool(plan.biases)),
            vectors=keep_readout(plan.readout) if plan.readout else None,
            readout=float(bool(plan.readout)),
            origin=origin,
        )
        self.url.change(remedy=self.view.usual_remedy)
        self.url.scrolls += 1

    def ask(self, prompt: str) -> Ask:
        view = self.view
        for what, text in (("The prompt", prompt), ("The expected text", view.expect), ("The rival", view.against)):
            self.policy.check_text(what, text)
        return Ask(prompt, view.expect or None, view.against or None).on(self.setup.task)

    def prompt(self) -> str | None:
        if self.view.prompt is not None:
            return self.view.prompt
        setup = self.setup
        if self.policy.restricted:  # searching an unwarmed task would hold up the room's sliders
            return (opening_example(setup).stored() or setup.task.split("test")[0]).prompt
        example = self.now(opening_example(setup), slow=True)
        return example.prompt if example else None
