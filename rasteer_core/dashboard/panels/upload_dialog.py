"""Upload a task file, say what its columns are, and see its rows and tokens before anything runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import streamlit as st

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.steer.notes import space_advice
from rasteer_core.dashboard.panels.widgets import errors_shown, note, warnings
from rasteer_core.dashboard.state.uploads import keep_upload
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.columns import recognised
from rasteer_core.tasks.files import task_from
from rasteer_core.tasks.paths import first_values
from rasteer_core.tasks.preview import first_rows, tokens_of
from rasteer_core.tasks.prompting import MAX_SHOTS
from rasteer_core.tasks.registry import EXAMPLES
from rasteer_core.tasks.rows import Table
from rasteer_core.tasks.spacing import could_add_spaces
from rasteer_core.tasks.tables import read_table
from rasteer_core.tasks.task import Task
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.text.documents import render
from rasteer_core.text.labels import size_label

T = TypeVar("T")

_PREVIEW_ROWS = 3
_ROLES = {
    "prompt": ("Prompt", "The text that the model continues."),
    "answer": ("Answer", "What should come next. A list gives several right answers."),
    "wrong": ("Wrong answer", "With these, the model is right when it prefers a right answer to every wrong one."),
    "counterfactual": ("Counterfactual", "An altered twin of the prompt, with another answer. Patching takes from it."),
    "subtask": ("Sub-task", "Groups of rows that are scored apart."),
    "split": ("Split", "train (to score heads), dev (to choose settings) or test. With none, it is done for you."),
    "answer_id": ("Answer's token id", "In place of the answer's text. It must be an id of this model's tokenizer."),
    "wrong_id": ("Wrong answer's token id", "In place of the wrong answer's text."),
    "messages": ("Chat messages", "In place of the prompt: a list of turns, each with a role and its content."),
}


def _close() -> None:
    for key in ("uploading", "parsed uploads"):
        st.session_state.pop(key, None)
    # A tap that also ends an edit would otherwise redraw only the dialog.
    st.rerun()


def _latest(step: str, key: object, compute: Callable[[], T]) -> T:
    """Each step's last result, so that a widget that does not bear on it costs nothing."""
    kept = st.session_state.setdefault("parsed uploads", {})
    if step not in kept or kept[step][0] != key:
        with st.spinner("Reading the file"):
            kept[step] = key, compute()
    return kept[step][1]


@st.dialog("Your own task", width="large", on_dismiss=_close)
def upload_dialog(visit: Visit) -> None:
    visit.jobs.redrawing.fill_dialog(lambda: _body(visit))


def _body(visit: Visit) -> None:
    policy = visit.policy
    note(
        "CSV, TSV, JSON, Parquet or xlsx, with a prompt and an answer in each row. A leading space is part of an "
        f"answer. At most {policy.upload_rows:,} rows and {size_label(policy.upload_bytes)}."
    )
    upload = st.file_uploader("Task file", max_upload_size=-(-policy.upload_bytes // 10**6))
    if upload is None:
        example = (EXAMPLES / "agreement.csv").read_bytes
        st.download_button("Download an example file", example, "agreement.csv", on_click="ignore", type="tertiary")
        return
    with errors_shown():
        if upload.size > policy.upload_bytes:
            raise RasteerError(
                f"The file has {upload.size:,} bytes, over the limit of {policy.upload_bytes:,}. Cut it down."
            )
        table = _latest("table", upload.file_id, lambda: read_table(upload.getvalue(), upload.name, policy.upload_rows))
        if (options := _options(visit, table, upload.file_id)) is None:
            return

        def task_with(step: str) -> Task:
            key = [upload.file_id, dict(options)]
            return _latest(step, key, lambda: task_from(table, max_rows=policy.upload_rows, **options))

        task = task_with("as given")
        if could_add_spaces(task) and st.checkbox("Put a space before the answers that lack one"):
            options["add_space"] = True
            task = task_with("spaced")
        if task.has_unasked_ids and st.checkbox("These are this model's token ids, even if it finds them unlikely"):
            options["columns"] = options.get("columns", {}) | {"answer_id": task.columns["answer_id"]}
            task = task_with("with ids")
        for row in task.examples:
            for text in (row.prompt, *(row.counterfactual or ())[:1]):
                policy.check_text(f"The text in {row.place}", text + max(row.offered, key=len))
        is_checked = _preview(visit, task)
        # Where the weights cannot be had, there is no tokenizer to wait for.
        if st.button("Use this task", type="primary", disabled=not is_checked and visit.setup.weights.available):
            visit.url.change(task=keep_upload(task, options))
            _close()


def _options(visit: Visit, table: Table, file_id: str) -> dict[str, Any] | None:
    """What the user chose that the file does not settle by itself, or None while something is still to be chosen."""
    values = first_values(table)
    names = list(dict.fromkeys([*filter(None, table.header), *values]))
    usual = recognised(table)
    chosen = {}
    for column, (role, (label, tip)) in zip(st.columns(3) + st.columns(3) + st.columns(3), _ROLES.items(), strict=True):
        index = names.index(usual[role][0]) + 1 if len(usual[role]) == 1 else 0
        chosen[role] = column.selectbox(
            label, ["", *names], index, format_func=lambda name: name or "(none)", key=f"{role} {file_id}", help=tip
        )
    wide, narrow = st.columns([2, 1])
    template = wide.text_input(
        "Template",
        key=f"template {file_id}",
        placeholder="The capital of {subject} is",
        help="Makes each prompt from the columns or paths named in braces. Write `\\n` for a line break.",
    )
    shots = narrow.number_input(
        "Solved examples (shots)", 0, MAX_SHOTS, key=f"shots {file_id}", help="Solved training rows before each prompt."
    )
    own_shots = bool(shots and chosen["subtask"]) and st.checkbox(
        "Take the shots from each row's own sub-task",
        key=f"own shots {file_id}",
        help="For sub-tasks that ask different things. Where they differ in their answers, this gives those away.",
    )
    chat = st.checkbox(
        "Use the model's chat template",
        key=f"chat {file_id}",
        help="Each prompt is the user's turn, shots are earlier turns, and the answer starts the reply.",
    )
    visit.policy.check_text("The template", template)
    has_answer = chosen["answer"] or chosen["answer_id"] or chosen["messages"]
    if not has_answer or not (chosen["prompt"] or chosen["messages"] or template):
        needed = "the prompt's column, or write a template" if has_answer else "the column that holds the answer"
        st.info(f"Choose {needed}. The answer is the text that should follow the prompt.")
        st.dataframe({"Column": list(values), "First value": list(values.values())}, hide_index=True)
        return None
    columns = {role: name for role, name in chosen.items() if usual[role] != [name] * bool(name)}
    options = {"columns": columns, "template": template, "shots": shots, "own_shots": own_shots, "chat": chat}
    return {name: value for name, value in options.items() if value}


def _preview(visit: Visit, task: Task) -> bool:
    """Show the first rows, and say whether every row has been through the model's tokenizer."""
    setup = visit.setup

    def tokens() -> tuple[str, list[str]]:
        own = replace(setup, task=task, bos=visit.view.bos and not task.chat)
        notes = [*task.notes, *own.encoded.notes, *space_advice(own).compute()]
        rows = [tokens_of(row, own.tokenizer, own.bos) for row in own.text_task.examples[:_PREVIEW_ROWS]]
        return render("first-rows", rows=rows), notes

    key = (task, setup.name, setup.bos)
    found = visit.now(Query("tokens", lambda: None, lambda: _latest("tokens", key, tokens)))
    shown, notes = found or (None, list(task.notes))
    if shown:
        st.html(shown)
    else:
        st.dataframe(first_rows(task, _PREVIEW_ROWS), hide_index=True)
    note(f"{task.outline} {GLOSSARY[task.measure]} Sub-tasks: {', '.join(task.subtasks[:12])}.")
    for message in notes:
        if message.startswith("Other columns"):
            note(message)
    warnings([message for message in notes if not message.startswith(("Columns:", "Other columns"))])
    return found is not None
