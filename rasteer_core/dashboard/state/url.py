"""A tab's view, kept in step with its address and its widgets."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from rasteer_core.dashboard.state.bindings import Bindings
from rasteer_core.dashboard.state.view import NO_PLAN, View, from_query, to_query
from rasteer_core.engine.store.cache import digest

_NOTHING_EXPECTED = dict.fromkeys(["expect", "against", "expect_for", "against_for"], "")


def _fingerprint(prompt: str | None) -> str:
    return digest([prompt])[:6]


class UrlState:
    def __init__(self, first_model: str) -> None:
        self._first_model = first_model
        self.bindings = Bindings()
        self.view, self.notices = self._view_in_url()
        # The page goes to its top whenever this grows.
        self.scrolls = 0
        # "model" or "task", just after a change of either has removed a plan.
        self.plan_removed_by: str | None = None
        self._written: dict[str, str] = {}

    def change(self, **values: Any) -> None:
        """Change the view. What belonged to the old model or task goes with it."""
        old = self.view
        changed = {name for name, value in values.items() if value != getattr(old, name)}
        follows: dict[str, Any] = {}
        if changed & {"hand", "biases", "vectors"}:
            follows["origin"] = None
        for name in ("expect", "against"):
            if name in values:
                follows[f"{name}_for"] = ""
            elif "prompt" in changed and getattr(old, name):
                typed_for = getattr(old, f"{name}_for") or _fingerprint(old.prompt)
                follows[f"{name}_for"] = "" if typed_for == _fingerprint(values["prompt"]) else typed_for
        if changed & {"model", "base"}:
            changed.add("model")
            follows["ablate"] = ()
            follows |= {"base": None, "component": None, "heads": None, "reader": None, "guesses": ""}
            # The opening prompt is the model's own, and what was expected of it goes with it.
            follows |= _NOTHING_EXPECTED if old.prompt is None else {}
        if "task" in changed:
            follows |= _NOTHING_EXPECTED | dict.fromkeys(["prompt", "pair", "first", "second", "by"])
        if "counterfactual" in changed:
            follows["bracket"] = None
        if changed & {"counterfactual", "bracket"}:
            follows["route"] = None
        # A counterfactual and positions belong to one prompt's tokens.
        if changed & {"prompt", "model", "task", "bos", "chat"}:
            follows |= {"counterfactual": "", "bracket": None, "route": None, "block": ()}
        if changed & {"prompt", "expect", "against", "model", "task", "bos", "chat", "component", "query"}:
            follows |= {"query": None, "key": None}
        switched = [name for name in ("model", "task") if name in changed]
        if switched:
            follows |= {**NO_PLAN, "remedy": "top-k", "neurons": 1, "edge": None}
        self.plan_removed_by = switched[0] if switched and old.has_plan else None
        self.view = replace(old, **follows | values)
        self.notices = []

    def choose_prompt(self, prompt: str | None, expect: str = "", against: str = "") -> None:
        """Take another prompt whole, and bring its answer into view. Typing in one box leaves the others alone."""
        self.change(prompt=prompt, expect=expect, against=against, counterfactual="")
        self.scrolls += 1

    def bind(self, name: str, shown: Any = ...) -> dict[str, Any]:
        """Arguments that tie a slider, a box or a toggle to a field of the view."""
        value = getattr(self.view, name) if shown is ... else shown
        return {"value": value} | self.bindings.arguments(f"view {name}", value, lambda new: self.change(**{name: new}))

    def bind_choice(self, name: str, options: Iterable[str | None], shown: Any = ...) -> dict[str, Any]:
        """The same for a select box or radio buttons."""
        bound = self.bind(name, shown)
        listed = list(options)
        return {"options": listed, "index": listed.index(bound.pop("value")), **bound}

    def bind_pills(self, name: str, options: Iterable[str | int], shown: Any = ...) -> dict[str, Any]:
        """The same for pills or a segmented control."""
        bound = self.bind(name, shown)
        return {"options": list(options), "default": bound.pop("value"), **bound}

    def _view_in_url(self) -> tuple[View, list[str]]:
        return from_query({"model": self._first_model} | st.query_params.to_dict())

    def follow_history(self) -> None:
        """After Back or Forward the address decides. At any other time it may lag behind the view."""
        if getattr(get_script_run_ctx(), "is_history_navigation", False):
            self.view, self.notices = self._view_in_url()
        elif not st.query_params:
            self.write()  # a link to another page has emptied it

    def write(self) -> None:
        query = {"model": self.view.model} | to_query(self.view)
        # An address that was opened is left as it is while it is true, or Back would return to its twin.
        if not self._written and self._view_in_url() == (self.view, []):
            return
        # The browser may have reported its address before the last one that we wrote reached it.
        if query != st.query_params.to_dict() or query != self._written:
            st.query_params.from_dict(query)
            self._written = query
