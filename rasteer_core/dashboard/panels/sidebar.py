"""The model, the task, the device, and the progress of the scan."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.scan.pace import scan_notice
from rasteer_core.analyses.scan.scan import Scan, can_be_scanned, scan
from rasteer_core.analyses.steer.notes import notes_with
from rasteer_core.dashboard.panels.widgets import entry_box, in_page_words, note, tip, warnings
from rasteer_core.dashboard.state.job_pool import Job
from rasteer_core.dashboard.state.view import UPLOAD_PREFIX
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.engine.models.catalog import PAPER_MODELS, SMALL_MODELS
from rasteer_core.engine.progress import publish
from rasteer_core.engine.store.cache import digest
from rasteer_core.engine.weights import DTYPES, Weights
from rasteer_core.tasks.registry import BUILT_IN
from rasteer_core.tasks.titles import task_summary, task_title
from rasteer_core.text.labels import counted, plain_markdown

_LABELS = SMALL_MODELS | {name: f"{label} (paper)" for name, label in PAPER_MODELS.items()}


def choices(visit: Visit) -> None:
    view = visit.view
    warmed = visit.policy.warmed
    st.subheader("RaSTEER Explorer", anchor=False)
    models = list(dict.fromkeys([*(_LABELS if warmed is None else warmed), view.model]))
    st.selectbox("Model", format_func=lambda name: _LABELS.get(name, name), **visit.url.bind_choice("model", models))
    if warmed is None:
        entry_box(
            "Or any hub id or folder", lambda typed: visit.url.change(model=typed), placeholder="Qwen/Qwen2.5-0.5B"
        )
    uploads = visit.person.uploads
    if view.task.startswith(UPLOAD_PREFIX) and view.task not in uploads and visit.model.is_open:
        # Streamlit tells options apart by their labels, and two uploads may have one name.
        name = visit.setup.task.name
        taken = sum(label.startswith(name) for label in (*map(task_title, BUILT_IN), *uploads.values()))
        uploads[view.task] = f"{name} ({taken + 1})" if taken else name
    tasks = list(dict.fromkeys([*BUILT_IN, *uploads, view.task]))
    st.selectbox(
        "Task",
        format_func=lambda name: uploads.get(name, task_title(name)),
        help=tip("sub-task", "split"),
        **visit.url.bind_choice("task", tasks),
    )
    if summary := task_summary(view.task):
        note(summary)
    st.button("Upload your own task", on_click=st.session_state.update, args=({"uploading": True},), width="stretch")
    if warmed is None:
        with st.expander("Advanced"):
            st.selectbox("Precision", help=tip("dtype"), **visit.url.bind_choice("dtype", DTYPES))
            st.toggle(
                "Chat template",
                help="Each prompt is the user's turn, and the answer starts the reply.",
                **visit.url.bind("chat"),
            )
            st.toggle("Start with a beginning-of-text token", help=tip("BOS"), **visit.url.bind("bos"))
            _adapter_form(visit)


def _adapter_form(visit: Visit) -> None:
    """The two are entered together, since an adapter whose own base is refused does not open alone."""

    def entered() -> None:
        if adapter := st.session_state["adapter"].strip():
            visit.url.change(model=adapter, base=st.session_state["adapter's base"].strip() or None)

    with st.form("adapter on a base", clear_on_submit=True, border=False):
        st.text_input("LoRA adapter", key="adapter", placeholder="A hub id or folder")
        st.text_input("Its base", key="adapter's base", placeholder="The one that it names")
        st.form_submit_button("Open the adapter", on_click=entered)


def status(visit: Visit) -> None:
    setup = visit.setup
    weights = visit.setup.weights
    record = visit.scan
    device = weights.load().model.device_label if weights.loaded else "none yet, as the weights are not loaded"
    note(f"Device: {device} · precision: {weights.dtype}")
    if not can_be_scanned(setup.task):
        note("With one answer throughout, or no training rows, there is no scan. A plan can still be evaluated.")
    elif record is None and setup.is_ready:
        record = visit.later("Scanning", replace(scan(setup), compute=partial(_announced_scan, setup)), live=note)
    if record is not None:
        # The record has a row for each answer token, and a task may hold spare prompts.
        prompts = min(len(record.subtask_of), len(setup.task.split("train")), *(setup.task.quota or ())[:1])
        note(f"Scanned: every head and the neurons that bear on the task, on {counted(prompts, 'training prompt')}.")
        for message in notes_with(setup, record.notes):
            note(message)
    visit.jobs.note_place(_current_page(), visit.view)
    download = Query(f"download {setup}", lambda: None, partial(_download, weights))
    if visit.jobs.job(download.key) or not (weights.available or weights.source.is_local or visit.policy.restricted):
        visit.jobs.result("Fetching the weights", download, button="Download the weights", keep=True)
    elif visit.jobs.failures:
        st.button("Try again", key="retry in the sidebar", on_click=visit.jobs.forget_failures)
    for job in visit.jobs.elsewhere():
        if job.done.is_set():
            _notice(visit, job)
        else:
            visit.jobs.watch(job, cancel=True)
    warnings(list(filter(None, [setup.store.disk.problem])))


def _announced_scan(setup: Setup) -> Scan:
    publish(scan_notice(setup))
    return scan(setup).compute()


def _current_page() -> str:
    """Its script, as `st.switch_page` takes it."""
    context = get_script_run_ctx()
    assert context is not None
    page = context.pages_manager.get_pages().get(context.page_script_hash)
    return f"pages/{Path(page['script_path']).name if page else ''}"


def _notice(visit: Visit, job: Job) -> None:
    """That a job has ended while its page was not in view."""
    (st.error if job.error else st.success)(plain_markdown(in_page_words(f"{job.label}: {job.error or 'done.'}")))
    place = job.shown_at.get(visit.person.name)
    with st.container(horizontal=True, vertical_alignment="center"):
        if place and st.button("Go there" if job.error else "See the result", key=f"see {digest(job.key)}"):
            page, view = place
            visit.jobs.mark_seen(job.key)
            visit.url.change(**vars(view) | {"component": None})
            st.switch_page(page)
        st.button(
            "Dismiss", key=f"dismiss {digest(job.key)}", on_click=visit.jobs.let_go, args=(job.key,), type="tertiary"
        )


def _download(weights: Weights) -> bool:
    """If it fails, nothing else may start it again unasked."""
    weights.may_download = True
    try:
        return bool(weights.load())
    finally:
        weights.may_download = weights.at_hand
