"""The Python and the commands that give the current view."""

import shlex
from dataclasses import asdict, replace
from typing import Any

import streamlit as st

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.board import share_of
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.dashboard.panels.steer_tools import ABLATED_PROMPTS
from rasteer_core.dashboard.panels.widgets import note
from rasteer_core.dashboard.state.uploads import upload_source
from rasteer_core.dashboard.state.view import UPLOAD_PREFIX, View
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.engine.store.cache import digest
from rasteer_core.tasks.columns import columns_text

_FLAGS = {"metric": "--metric", "accuracy_threshold": "--threshold", "promotion_threshold": "--tau"}


def plan_file(setup: Setup, view: View, scoring: Scoring) -> str:
    """The name stands for the plan, so a command can replace no file but one that holds the same plan."""
    settings = [repr(setup), asdict(scoring), view.k, view.scale, view.kind, view.rank, dict(view.hand)]
    settings += [share_of(view.biases, view.bias)] if view.bias else []
    settings += [view.readout, view.vectors] if view.readout else []
    return f"plan-{digest(settings)[:8]}.json"


def _task_options(view: View) -> dict[str, Any]:
    options = upload_source(view.task)[1] if view.task.startswith(UPLOAD_PREFIX) else {}
    return options | ({"chat": True} if view.chat else {})


def _task_flags(setup: Setup, view: View) -> list[str]:
    flags = [f"--task={setup.task.name}"]
    for name, value in _task_options(view).items():
        flag = f"--{name.replace('_', '-')}"
        flags.append(flag if value is True else f"{flag}={columns_text(value) if name == 'columns' else value}")
    return flags


def _needs_file(view: View) -> bool:
    """`rasteer steer` makes only top-k plans."""
    return bool(view.hand or view.bias or view.readout)


def _readout_code(view: View, file: str) -> list[str]:
    if view.vectors:
        rows = [f"readout = Plan.load({file!r}).readout"]
    else:
        rows = ["fitted = study.fit(learn='readout').plan.readout"]
        rows.append(f"readout = {{text: [{view.readout} * x for x in row] for text, row in fitted.items()}}")
    return [*rows, "plan = Plan(plan.model, plan.scales, biases=plan.biases, readout=readout)"]


def python_code(setup: Setup, view: View, scoring: Scoring, prompt: str) -> str:
    chosen = {"dtype": setup.weights.dtype} | ({} if setup.bos else {"bos": False}) | _task_options(view)
    chosen |= {"base": base} if (base := setup.weights.source.other_base) else {}
    options = "".join(f", {name}={value!r}" for name, value in chosen.items())
    top = f"top({view.k}, scale={view.scale}, kind={view.kind!r}"
    ranked = f"scan().rank(scoring).{top})" if view.rank == "reliability" else f"effects().{top}, by={view.rank!r})"
    settings = ", ".join(f"{name}={value!r}" for name, value in scoring.changed().items())
    pair = f"expect={view.expect or None!r}, against={view.against or None!r}"
    lines = [
        "from rasteer_core import Plan, Scoring, Study\n",
        f"study = Study({setup.name!r}, {setup.task.name!r}{options})",
        f"scoring = Scoring({settings})",
        f"plan = study.{ranked}" if can_be_scanned(setup.task) else f"plan = Plan({setup.name!r})",
        *([f"plan = Plan(plan.model, {{**plan.scales, **{dict(view.hand)!r}}})"] if view.hand else []),
        *([f"plan = Plan(plan.model, plan.scales, biases={share_of(view.biases, view.bias)!r})"] if view.bias else []),
        *(_readout_code(view, plan_file(setup, view, scoring)) if view.readout else []),
        f"print(study.explain({prompt!r}, plan, {pair}, scoring=scoring).sentence)",
        f"print(study.evaluate(plan, split={view.split!r}).table.to_string())",
    ]
    if view.tool == "ablate" and view.ablate:
        rows = f"split={view.split!r}, prompts={ABLATED_PROMPTS}"
        lines.append(f"print(study.ablate({list(view.ablate)!r}, plan, {rows}).sentence)")
    if view.tool == "generate":
        lines.append(f"print(study.generate({prompt!r}, plan, max_new_tokens={view.tokens}, guard={view.guard}).text)")
    if view.tool == "fit":
        lines.append(f"print(study.fit(max_heads={view.heads}, max_cost={view.cost / 100}, learn={view.learn!r}).plan)")
    return "\n".join(lines)


def commands(setup: Setup, view: View, scoring: Scoring, prompt: str) -> str:
    model = [setup.name, f"--dtype={setup.weights.dtype}", *([] if setup.bos else ["--no-bos"])]
    model += [f"--base={base}"] if (base := setup.weights.source.other_base) else []
    task = _task_flags(setup, view)
    plan = f"--plan={plan_file(setup, view, scoring)}"
    text = f"--prompt={prompt}"
    scored = [f"{_FLAGS[name]}={value}" if name in _FLAGS else "--no-gate" for name, value in scoring.changed().items()]
    pair = [f"--{name}={given}" for name in ("expect", "against") if (given := getattr(view, name))]
    top = [
        f"--top-k={view.k}",
        f"--scale={view.scale}",
        f"--kind={view.kind}",
        f"--save={plan_file(setup, view, scoring)}",
    ]
    top += [] if view.rank == "reliability" else [f"--ranking={view.rank}"]
    lines = [
        ["steer", *model, *task, *scored, *([plan] if _needs_file(view) else top), f"--split={view.split}"],
        ["explain", *model, *task, *scored, plan, text, *pair],
    ]
    if view.tool == "ablate" and view.ablate:
        rows = [f"--split={view.split}", f"--prompts={ABLATED_PROMPTS}"]
        lines.append(["ablate", model[0], *view.ablate, *model[1:], *task, plan, *rows])
    if view.tool == "generate":
        lines.append(["generate", *model, plan, text, f"--max-new-tokens={view.tokens}", *["--guard"] * view.guard])
    if view.tool == "fit":
        limits = [f"--max-cost={view.cost / 100}", *([f"--max-heads={view.heads}"] if view.heads else [])]
        limits += [] if view.learn == "scales" else [f"--learn={view.learn}"]
        lines.append(["fit", *model, *task, *limits, f"--save=fitted-{digest([repr(setup), limits])[:8]}.json"])
    return "\n".join(shlex.join(["rasteer", *line]) for line in lines)


def reproduce(visit: Visit, prompt: str) -> None:
    expander = st.expander("Reproduce this view in Python or on the command line", key="reproduce", on_change="rerun")
    if not expander.open:
        return
    view = replace(visit.view, biases=visit.whole_biases)
    with expander:
        st.code(python_code(visit.setup, view, visit.scoring, prompt), "python", wrap_lines=True)
        if _needs_file(view):
            name = plan_file(visit.setup, view, visit.scoring)
            st.download_button("Save the plan that they read", visit.plan.to_json(), name, on_click="ignore")
        st.code(commands(visit.setup, view, visit.scoring, prompt), "bash", wrap_lines=True)
        note(
            "The page's address also holds the whole view. An uploaded task is read from its file, in the "
            "current folder."
        )
