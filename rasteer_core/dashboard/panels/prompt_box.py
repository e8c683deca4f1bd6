"""Choosing the prompt: type it, pick an example, or take one that the model gets wrong."""

from collections import defaultdict
from itertools import chain, zip_longest

import streamlit as st

from rasteer_core.analyses.steer.evaluation import mistakes
from rasteer_core.dashboard.panels.widgets import heading, note, tip
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.sampling import in_turn
from rasteer_core.tasks.spacing import needs_space
from rasteer_core.tasks.task import Example
from rasteer_core.teaching.story import EXAMPLE_PROMPTS
from rasteer_core.text.labels import counted, plain_markdown, token_label

_EXAMPLES = 8
_GALLERY = 8


def prompt_box(visit: Visit, prompt: str | None, wide: bool = False) -> None:
    """The prompt is None while the model is still to find one that it gets wrong."""
    first, second = st.columns([2, 3], gap="medium") if wide else (st.container(), st.container())
    first.text_area(
        "Prompt",
        height=90,
        disabled=prompt is None,  # what was typed would be replaced
        help="Press Ctrl+Enter, or click elsewhere, to run it.",
        **visit.url.bind("prompt", prompt or ""),
    )
    task = visit.setup.task
    examples = in_turn(task.split("test"), lambda row: task.is_drawn or row.answer)  # a file may be sorted by answer
    labels = _labelled([*(example.prompt for example in examples[:_EXAMPLES]), *EXAMPLE_PROMPTS])
    chosen = visit.view.prompt if visit.view.prompt in labels else None
    second = second.container(horizontal=True)
    second.selectbox(
        "Examples",
        list(labels),
        index=None if chosen is None else list(labels).index(chosen),
        format_func=labels.__getitem__,
        placeholder="Choose one",
        width=240 if wide else 600,
        **visit.url.bindings.arguments("example", chosen, visit.url.choose_prompt),
    )
    with second:
        st.text_input("Expected", placeholder="inferred", help=tip("expected token"), **visit.url.bind("expect"))
        st.text_input("Rival", placeholder="the likeliest", help=tip("rival"), **visit.url.bind("against"))
    for name, label in (("expect", "Expected"), ("against", "Rival")):
        if getattr(visit.view, name) and getattr(visit.view, f"{name}_for"):
            _typed_for_another(visit, name, label)
        if prompt and (text := getattr(visit.view, name)) and needs_space(prompt, text):
            offer = plain_markdown(f"Add the space: {token_label(' ' + text)}")
            st.button(offer, key=f"space {name}", on_click=visit.url.change, kwargs={name: " " + text})


def _typed_for_another(visit: Visit, name: str, label: str) -> None:
    text = getattr(visit.view, name)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.warning(plain_markdown(f"{label} is {token_label(text[:40])}, which was typed for another prompt."))
        st.button(f"Clear {label}", on_click=visit.url.change, kwargs={name: ""})
        st.button("Keep it", key=f"keep {name}", on_click=visit.url.change, kwargs={name: text}, type="tertiary")


def _labelled(prompts: list[str]) -> dict[str, str]:
    """Streamlit tells options apart by their labels, so prompts that end alike are numbered."""
    labels = {prompt: last_line(prompt) for prompt in prompts}
    if len(set(labels.values())) == len(labels):
        return labels
    return {prompt: f"{number}. {label}" for number, (prompt, label) in enumerate(labels.items(), 1)}


def last_line(prompt: str) -> str:
    line = prompt.rstrip().rsplit("\n", 1)[-1].strip()
    return line if len(line) <= 36 else f"…{line[-35:]}"


def gallery(visit: Visit) -> None:
    plan = visit.intervention
    heading(f"Prompts that this model gets wrong{' with the plan' if plan else ''}")
    found = visit.later("Finding the model's mistakes", mistakes(visit.setup, intervention=plan))
    if found is None:
        return
    note(f"It gets {counted(len(found), 'test prompt')} wrong." if found else "It gets every test prompt right.")
    by_subtask: dict[str, list[tuple[Example, str]]] = defaultdict(list)
    for example, said in found:
        by_subtask[example.subtask].append((example, said))
    chosen = [each for each in chain(*zip_longest(*by_subtask.values())) if each][:_GALLERY]
    with st.container(horizontal=True):
        for number, (example, said) in enumerate(chosen):
            outcome = f"does not pick  {token_label(example.answer)}" if example.wrong else f"says  {token_label(said)}"
            label = plain_markdown(f"{last_line(example.prompt)}  {outcome}")
            st.button(label, key=f"mistake {number}", on_click=visit.choose_example, args=(example,))
