"""The model and task that a tab has open. It follows the view, and goes back if what the view names cannot be had."""

import os
import weakref
from dataclasses import replace

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Setup, open_setup
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.dashboard.state.jobs import Jobs
from rasteer_core.dashboard.state.policy import Policy
from rasteer_core.dashboard.state.uploads import find_task
from rasteer_core.dashboard.state.url import UrlState
from rasteer_core.dashboard.state.view import View
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.task import Task
from rasteer_core.teaching.warming import Warmed

_tabs: "weakref.WeakSet[OpenModel]" = weakref.WeakSet()


def setup_query(view: View, policy: Policy, task: Task | None = None) -> Query[Setup]:
    chosen: View | Warmed = view
    if policy.warmed is not None:
        if view.model not in policy.warmed:
            raise RasteerError("This server offers only the models in its list, which `rasteer warm` prepared.")
        chosen = policy.warmed[view.model]
    task = task or find_task(view.task, view.chat)
    device = os.environ.get("RASTEER_DEVICE", "auto")
    return open_setup(view.model, task, device, chosen.dtype, chosen.bos, seed=0, base=chosen.base or None)


def _choice_of(view: View) -> tuple[object, ...]:
    return view.model, view.base, view.task, view.dtype, view.bos, view.chat


class OpenModel:
    def __init__(self, url: UrlState, jobs: Jobs, policy: Policy) -> None:
        self._url = url
        self._jobs = jobs
        self._policy = policy
        self._opened: tuple[object, Setup] | None = None
        self._last_good: View | None = None
        _tabs.add(self)

    @property
    def is_open(self) -> bool:
        return self._opened is not None and self._opened[0] == _choice_of(self._url.view)

    @property
    def setup(self) -> Setup:
        assert self._opened is not None
        return self._opened[1]

    def open(self, needs_weights: bool) -> None:
        """Open the view's model and task. If that fails, say why and go back to what worked."""
        url = self._url
        try:
            if self._find():
                self._drop_unknown_components()
                self._load(needs_weights)
        except RasteerError as error:
            usual = {name: getattr(View(), name) for name in ("base", "task", "dtype", "bos", "chat")}
            first = replace(url.view, model=self._policy.first_model, **usual)
            previous = self._last_good or first
            if _choice_of(previous) == _choice_of(url.view):
                raise
            url.notices.append(f"{error} Going on with {previous.model}.")
            url.view = previous
            self._last_good = None
            self.open(needs_weights)

    def _find(self) -> bool:
        view = self._url.view
        jobs = self._jobs
        if self.is_open and self.setup.weights.source.is_local:
            # A folder's files can change under the same path.
            again = setup_query(view, self._policy, self.setup.task).stored()
            self._opened = self._opened if again and again.weights is self.setup.weights else None
        if not self.is_open:
            query = setup_query(view, self._policy)
            setup = None if jobs.job(query.key) else query.stored()
            if setup := setup or jobs.essential(query.key, "Looking up the model", query.compute):
                jobs.let_go(query.key)
                self._switch_to(setup)
        return self.is_open

    def _load(self, needs_weights: bool) -> None:
        setup = self.setup
        weights = setup.weights
        scanned = scan(setup).stored() is not None
        preload = needs_weights and not weights.loaded and weights.at_hand
        if (preload or not (scanned or setup.is_ready)) and weights.available:
            key = f"load {id(setup)} {setup}"
            if self._jobs.essential(key, "Loading the model", lambda: bool(setup.encoded)):
                self._jobs.let_go(key)

    def remember(self) -> None:
        """After a page has run: this is the view to go back to, if its model and task have worked."""
        if self.is_open and (self.setup.is_ready or scan(self.setup).stored()):
            self._last_good = self._url.view

    def _switch_to(self, setup: Setup) -> None:
        """The old model is freed before the new one loads, unless a classroom or another tab has it."""
        setup.weights.may_download &= not self._policy.restricted
        old = self._opened
        self._opened = (_choice_of(self._url.view), setup)
        in_use = [tab.setup.weights for tab in list(_tabs) if tab._opened]
        if old and old[1].weights not in in_use and not self._policy.restricted:
            self._jobs.let_go_of_model(old[1].name)
            old[1].weights.release()

    def _drop_unknown_components(self) -> None:
        url = self._url
        unknown: list[str] = []
        for name in filter(None, [*url.view.hand, url.view.component]):
            try:
                self.setup.shape.find(name)
            except RasteerError as error:
                url.notices += [] if unknown else [f"{error} It was left out."]
                unknown.append(name)
        if unknown:
            hand = {name: scale for name, scale in url.view.hand.items() if name not in unknown}
            url.view = replace(
                url.view, hand=hand, component=None if url.view.component in unknown else url.view.component
            )
