"""The verdict on one prompt, the buttons that try it on the page, and its evidence."""

from typing import Any

import streamlit as st

from rasteer_core.analyses.explain.explanation import Explanation
from rasteer_core.analyses.mechanism.contrasts import obstacle
from rasteer_core.analyses.mechanism.separation import AnswerPair
from rasteer_core.analyses.mechanism.survey import Survey, survey
from rasteer_core.analyses.mechanism.words import finding_of
from rasteer_core.analyses.scan.words import scoring_words
from rasteer_core.dashboard.panels.steer_tools import start_fit
from rasteer_core.dashboard.panels.widgets import heading, note, prose, table, tip, what_they_do
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.method.verdict import CULPRIT_SCALE, UNSUPPORTED
from rasteer_core.plan import MAX_SCALE
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.text.labels import counted, token_label

_DESCRIBED = 3


def what_to_try(visit: Visit, explanation: Explanation) -> None:
    """`explanation` is of the run under the active plan, which the rescue and the culprits are multiplied onto."""
    heading("What to try", "late", "head", "reliable", "overshadowed")
    if explanation.is_right is None:
        prose("Nothing is expected of this prompt. Type the right answer under Expected, to see what would give it.")
        return
    if explanation.is_right:
        prose("There is nothing to mend here. Edit the prompt, or choose another under Examples.")
        return
    prose(explanation.verdict_sentence)
    if explanation.rescue and visit.ranking:
        k = explanation.rescue.top_k
        scale = explanation.rescue.scale
        settings: dict[str, Any] = {"k": k, "scale": scale, "kind": "heads", "rank": "reliability", "hand": {}}
        if visit.intervention or explanation.rescuers != [head.name for head in visit.ranking.of_kind("heads")[:k]]:
            settings = _by_hand(visit, explanation.rescuers, scale)
        label = f"Try the rescue: Top {counted(k, 'head')} × {scale:g}"
        st.button(label, type="primary", on_click=visit.url.change, kwargs=settings)
    if explanation.verdict == UNSUPPORTED and st.button("Try a fitted plan", type="primary", help=tip("fitted plan")):
        start_fit(visit)
        st.switch_page("pages/steer.py")
    for task in explanation.tasks_with_answer[:1]:
        typed = {"prompt": explanation.prompt, "expect": visit.view.expect, "against": visit.view.against}
        st.button(f"Explain it on {task}", on_click=visit.url.change, kwargs={"task": task, **typed})
    if explanation.culprits:
        prose(explanation.culprits_sentence)
        settings = _by_hand(visit, explanation.culprits, CULPRIT_SCALE)
        names = (
            explanation.culprits[0] if len(explanation.culprits) == 1 else f"these {len(explanation.culprits)} heads"
        )
        st.button(f"Halve {names}", on_click=visit.url.change, kwargs=settings)
    if explanation.verdict and (words := scoring_words(visit.scoring)):
        note(f"The heads are ranked with your settings from Components: {words}.")


def _by_hand(visit: Visit, names: list[str], factor: float) -> dict[str, Any]:
    scales = visit.intervention.multiplied(names, factor).scales
    return {"hand": {**visit.view.hand, **{name: min(scales[name], MAX_SCALE) for name in names}}}


def over_the_task(visit: Visit, explanation: Explanation) -> None:
    """What Mechanism finds about this prompt's answer, and the way there."""
    if obstacle(visit.setup.task) or not explanation.in_task:
        return
    heading("Does it know better?", "AUC", "separation", "prior")
    query = survey(visit.setup)
    # The lean is the plainest reason for a mistake, so it is measured unasked, once the scan has had its turn.
    is_wanted = explanation.is_right is False and visit.scan and visit.setup.weights.at_hand
    surveyed = visit.later("Measuring its lean", query) if is_wanted and not visit.policy.restricted else query.stored()
    pair = surveyed and nearest_pair(surveyed, explanation)
    if surveyed and pair:
        prose(f"Over the whole task, unsteered: {finding_of(surveyed, pair)}")
    else:
        prose("One prompt cannot tell. Mechanism measures that over the whole task.")
    if st.button("See the mechanism", icon=":material/arrow_forward:"):
        visit.url.change(pair=surveyed.pairs.index(pair) + 1 if surveyed and pair else None)
        st.switch_page("pages/mechanism.py")


def nearest_pair(surveyed: Survey, explanation: Explanation) -> AnswerPair | None:
    """The expected answer and the rival if they were measured together, or else the answer's hardest pair."""
    if surveyed.is_by_counterfactual:
        return surveyed.pairs[0]
    pairs = [pair for pair in surveyed.pairs if explanation.answer in (pair.first, pair.second)]
    return min(
        pairs, key=lambda pair: (explanation.rival not in (pair.first, pair.second), pair.accuracy), default=None
    )


def what_was_tried(explanation: Explanation) -> None:
    if (tried := explanation.interventions) is None:
        return
    note(
        "The model was run again for each row. “Top 5 heads × 1.5” multiplies the output of the five most reliable "
        f"heads by 1.5. {GLOSSARY['rescue']} {GLOSSARY['culprits']}"
    )
    readable = tried.assign(
        intervention=tried["intervention"].str.replace("top", "Top"), says=tried["says"].map(token_label)
    )
    table("interventions", readable.round(3), explanation.provenance)
    named = [name for heads in (explanation.culprits, explanation.rescuers) for name in (heads or [])[:_DESCRIBED]]
    if words := what_they_do(named):
        note(f"What these heads write over the task. {words}")
