"""Taking a plan home, and bringing one back."""

import json
from functools import partial

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.steer.export import export
from rasteer_core.analyses.steer.words import changed
from rasteer_core.dashboard.panels.widgets import heading, note
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.errors import RasteerError
from rasteer_core.plan import Plan
from rasteer_core.teaching.demo import demo_page
from rasteer_core.text.labels import plain_markdown, short_name
from rasteer_core.text.reading import decode_text

# Enough for the read-out of a wide model.
_MOST_MEGABYTES = 10


def save_tool(visit: Visit, ask: Ask) -> None:
    plan = visit.plan
    setup = visit.setup
    left, right = st.columns(2, gap="large")
    with left:
        heading(f"The current plan changes {changed(visit.intervention)}", "plan")
        st.download_button("Save the plan", plan.to_json(), "plan.json", "application/json", on_click="ignore")
        if plan.biases and setup.weights.loaded:
            note(
                "For an inference server, these are its token biases by token id. They leave out the rest of the plan."
            )
            by_token = {setup.tokenizer.token_of(text): bias for text, bias in plan.biases.items()}
            st.code(json.dumps({"logit_bias": by_token}), "json", wrap_lines=True)
    with right:
        _load_box(visit)
    with left:
        _demo(visit, ask)
    if visit.policy.restricted:
        return
    with right:
        folder = st.text_input("Export the steered model to a new folder", placeholder="~/gpt2-steered").strip()
        if folder:
            exported = Query(
                f"export {setup} {plan.intervention.settings} {folder}",
                lambda: None,
                partial(export, setup, plan, folder),
            )
            if path := visit.later("Exporting", exported, button="Export", keep=True):
                note(f"Wrote {path}. Plain transformers loads it.")


def _load_box(visit: Visit) -> None:
    """A file is read here, since a callback is lost when a job's message interrupts it."""
    state = st.session_state
    key = f"plan file {state.setdefault('plan boxes', 0)}"
    upload = st.file_uploader("Load a plan", key=key, max_upload_size=_MOST_MEGABYTES)
    if upload is None:
        return
    read, problem = state.get("plan read", (None, None))
    if read != upload.file_id:
        state["plan read"] = upload.file_id, _load(visit, upload)
        st.rerun()
    if problem:
        st.error(plain_markdown(problem))
    elif visit.view.origin != "loaded":
        state["plan boxes"] += 1  # a box cannot be emptied, so a new one takes its place
        st.rerun()


def _load(visit: Visit, upload: UploadedFile) -> str | None:
    """Make the file the plan, or give the reason why it cannot be."""
    try:
        if upload.size > visit.policy.upload_bytes:
            raise RasteerError(f"The file has {upload.size:,} bytes, over this server's limit. Load a smaller plan.")
        text = decode_text(upload.getvalue(), upload.name, lambda message: st.toast(plain_markdown(message)))
        visit.adopt(Plan.from_json(text), "loaded")
    except RasteerError as error:
        return str(error)
    return None


def _demo(visit: Visit, ask: Ask) -> None:
    heading("A demo in one file, which works offline")
    own = [] if (visit.view.prompt, ask.expect, ask.against) == (None, None, None) or visit.policy.restricted else [ask]
    query = demo_page(visit.setup, visit.scoring, own)
    note(
        "It holds the board of the most reliable heads, for "
        + ("this prompt." if own else "the opening prompt, and for a line that really breaks if there is one.")
    )
    if visit.policy.restricted and query.stored() is None:
        st.info("A demo is too heavy to make in a classroom. It shows here if it was made before the class.")
    elif page := visit.later("Making the demo", query, button="Make the demo", keep=True):
        st.download_button(
            "Download the demo", page, f"{short_name(visit.setup.name)}-demo.html", "text/html", on_click="ignore"
        )
