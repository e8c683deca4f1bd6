"""Does it hold up against controls, and does it match the paper?"""

import streamlit as st

from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.dashboard.panels.experiments import experiment_choice, experiment_panel, humaneval_panel, worded_table
from rasteer_core.dashboard.panels.widgets import note
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.experiments.paper import CITATION, beside_the_paper
from rasteer_core.experiments.registry import HUMANEVAL
from rasteer_core.intervention import UNSTEERED

visit = current_visit()
experiment_choice(visit)
if visit.view.experiment == HUMANEVAL:
    humaneval_panel(visit)
else:
    experiment_panel(visit, visit.view.experiment)

unsteered = outcomes(visit.setup, UNSTEERED, "test").stored()
if visit.ranking and unsteered and len(both := beside_the_paper(visit.ranking, unsteered)):
    with st.expander("Our scan beside the paper's"):
        worded_table("beside-the-paper", both, visit.ranking.provenance)
        note(CITATION)
