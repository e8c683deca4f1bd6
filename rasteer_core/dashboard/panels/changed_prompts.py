"""Which prompts a plan fixed, and which it broke."""

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.steer.evaluation import evaluate
from rasteer_core.dashboard.panels.prompt_box import last_line
from rasteer_core.dashboard.panels.widgets import heading, note, table
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.text.labels import plain_markdown, token_label

_LISTED = 4


def prompts_tool(visit: Visit, _: Ask) -> None:
    """The accuracy panel computes them."""
    split = visit.view.split
    evaluation = evaluate(visit.setup, visit.intervention, split).stored()
    if evaluation is None:
        note("The prompts are listed here once their accuracy has been measured.")
        return
    prompts = evaluation.prompts
    for column, (change, verb) in zip(st.columns(2), (("fixed", "fixed"), ("broken", "broke")), strict=True):
        changed = prompts[prompts["change"] == change]
        with column, st.container(key=f"changed-prompts-{change}"):
            heading(f"Prompts that the plan {verb}: {len(changed) or 'none'}")
            # One of each sub-task comes before a second of any.
            turns = changed.groupby("subtask").cumcount().sort_values(kind="stable")
            for place in turns.index[:_LISTED]:
                row = prompts.loc[place]
                before = token_label(row.said_before)
                after = token_label(row.said_after)
                label = f"{last_line(row.prompt)} · it said “{before}”, and now says “{after}”"
                example = evaluation.rows[place]
                st.button(
                    plain_markdown(label),
                    key=f"changed prompt {place}",
                    on_click=visit.choose_example,
                    args=(example,),
                    type="tertiary",
                    help="Put this prompt on the board.",
                )
    with st.expander(f"All {len(prompts):,} {split} prompts"):
        table(f"{split}-prompts", prompts, evaluation.provenance)
