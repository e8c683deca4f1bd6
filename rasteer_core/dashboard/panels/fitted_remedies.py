"""The token biases and the read-out, which are fitted on the task when a slider or a link first asks for them."""

from typing import NamedTuple

import streamlit as st

from rasteer_core.analyses.fit.fit import BIASES_ALONE, MOST_READOUT_ANSWERS, READOUT, fit, has_few_answers
from rasteer_core.analyses.fit.rivals import can_be_fitted
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.method.recipe import Recipe


class Remedy(NamedTuple):
    # The field of the view that holds its strength.
    strength: str
    noun: str
    recipe: Recipe


FITTED = {"biases": Remedy("bias", "token biases", BIASES_ALONE), "readout": Remedy("readout", "the read-out", READOUT)}
UNFITTED = "not fitted yet"


def why_missing(visit: Visit, name: str) -> str:
    """Empty if the remedy is there to be turned on."""
    task = visit.setup.task
    if visit.whole_biases if name == "biases" else visit.whole_readout:
        return ""
    if name == "readout" and visit.view.vectors:
        return "it is not on this server, so load its plan's file"
    if not can_be_fitted(task):
        return "a fit needs training and dev prompts"
    if name == "readout" and not has_few_answers(task):
        return f"a fit needs a task with at most {MOST_READOUT_ANSWERS} answers"
    if fit(visit.setup, FITTED[name].recipe).stored():
        return "the fit found nothing that helps on dev"
    return UNFITTED


def fit_if_missing(visit: Visit, name: str) -> None:
    """A remedy that is turned on and cannot be had is turned off, with a word on why."""
    remedy = FITTED[name]
    reason = why_missing(visit, name)
    if reason == UNFITTED:
        if visit.later(f"Fitting {remedy.noun} on this task", fit(visit.setup, remedy.recipe)):
            st.rerun()
    elif reason and getattr(visit.view, remedy.strength):
        visit.url.change(**{remedy.strength: 0.0}, vectors=None if name == "readout" else visit.view.vectors)
        visit.url.notices = [f"The plan goes without {remedy.noun}: {reason}."]
        st.rerun()
