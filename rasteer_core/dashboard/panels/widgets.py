"""Small widgets that every page uses. All text passes through here as text, never as Markdown or HTML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import streamlit as st

from rasteer_core.analyses.mechanism.component_tuning import describer
from rasteer_core.dashboard.remedies import with_page_remedies
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.drawing.adapting import panels_across, reworded, stacked
from rasteer_core.drawing.style import AGAINST, FOR, Chart, captioned, described, translucent
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.titles import has_coded_subtasks, spell_subtasks
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.text.documents import asset, render
from rasteer_core.text.folding import fold_label, token_runs
from rasteer_core.text.labels import plain_markdown
from rasteer_core.text.methods import caption, download_name
from rasteer_core.text.tables import readable, to_csv

_MOST_TOKENS = 200


def tip(*terms: str) -> str:
    return "\n\n".join(f"**{term[0].upper()}{term[1:]}.** {GLOSSARY[term]}" for term in terms)


def in_page_words(text: str) -> str:
    """The text with the page's controls in place of flags, and with coded sub-tasks spelled out."""
    return spell_subtasks(with_page_remedies(text), current_visit().view.task)


def lead(sentence: str, minor: bool = False) -> None:
    st.html(render("lead", sentence=in_page_words(sentence), minor=minor))


def prose(text: str) -> None:
    st.html(render("prose", text=in_page_words(text)))


def heading(title: str, *terms: str) -> None:
    st.markdown(f"**{plain_markdown(title)}**", help=tip(*terms) or None)


def note(text: str) -> None:
    st.caption(plain_markdown(in_page_words(text)))


def warnings(messages: Sequence[str]) -> None:
    for message in messages:
        st.warning(plain_markdown(in_page_words(message)))


@contextmanager
def errors_shown() -> Iterator[None]:
    """Bad input ends this part of the page with a message, and the rest goes on."""
    try:
        yield
    except RasteerError as error:
        st.error(plain_markdown(in_page_words(str(error))))


def what_they_do(names: Sequence[str]) -> str:
    """A phrase for each of these components, once the task has been surveyed."""
    describe = describer(current_visit().setup)
    return " ".join(f"{name}: {describe(name)}." for name in names) if describe else ""


def token_strip(
    tokens: Sequence[str], values: Sequence[float] | None = None, in_template: Sequence[bool] | None = None
) -> None:
    """The prompt's last tokens, each coloured by its signed value if there are any. A chat template's are folded."""
    runs = token_runs(len(tokens), in_template)[-_MOST_TOKENS:]
    sums = [sum(values[position] for position in run) for run in runs] if values else []
    reach = max(map(abs, sums), default=0) or 1
    colours = [translucent(FOR if value >= 0 else AGAINST, 0.65 * abs(value) / reach) for value in sums]
    st.html(render("tokens", tokens=tokens, runs=runs, values=sums, colours=colours, fold_label=fold_label))


def chart(
    found: Chart, provenance: Mapping[str, Any], on_click: Callable[[str], None] | None = None, key: str = ""
) -> None:
    """A figure that downloads as PNG, SVG and CSV. `on_click` gets the name of the clicked component."""
    key = f"chart {found.name} {key}"
    figure = captioned(found, caption(found.name, provenance))
    if has_coded_subtasks(current_visit().view.task):
        figure = reworded(figure, in_page_words)
    if is_narrow() and panels_across(figure) > 1:
        figure = stacked(figure)
    config = {
        "displayModeBar": True,
        "displaylogo": False,
        "modeBarButtons": [["toImage"]],
        "toImageButtonOptions": {"filename": download_name(found.name, provenance), "format": "png", "scale": 2},
    }
    whole = st.container(key=f"figure {key}")
    holder = whole.container(key=f"narrow {key}")
    if on_click is None:
        holder.plotly_chart(figure, key=key, config=config)
    else:
        own = _fresh_key(key)
        if describe := describer(current_visit().setup):
            figure = described(figure, describe)

        def clicked() -> None:
            names = [
                point["customdata"] for point in st.session_state[own]["selection"]["points"] if "customdata" in point
            ]
            _retire_key(key)
            if names:
                on_click(str(names[0]["0"] if isinstance(names[0], Mapping) else names[0][0]))

        holder.plotly_chart(figure, key=own, config=config, on_select=clicked, selection_mode="points")
    with whole.container(horizontal=True, vertical_alignment="center", key=f"csv {key}"):
        csv_button(found.name, found.data, provenance, f"of {key}")
        st.html(_svg_button(), width="content", unsafe_allow_javascript=True)


def is_narrow() -> bool:
    """Whether `page.js` has reported a phone's width."""
    return bool(st.session_state.get("page script", {}).get("narrow"))


def _svg_button() -> str:
    return f"{asset('figure-svg.html')}<script>{asset('figure-cells.js', 'figure-svg.js')}</script>"


def component_table(table: pd.DataFrame, key: str, columns: Mapping[str, Any]) -> None:
    """Each name is a button. A selected cell would not do: it reports no second click, and outlives the dialog."""
    visit = current_visit()
    if describe := describer(visit.setup):
        table = table.assign(does=table["name"].map(describe))
    names = st.column_config.ButtonColumn(key=key, on_click=lambda: visit.open_component(st.session_state[key].label))
    st.dataframe(
        _subtasks_spelled(table), key=f"table {key}", hide_index=True, column_config={**columns, "name": names}
    )


def _subtasks_spelled(data: pd.DataFrame) -> pd.DataFrame:
    task = current_visit().view.task
    if not has_coded_subtasks(task):
        return data
    return data.map(lambda cell: spell_subtasks(cell, task) if isinstance(cell, str) else cell)


def _fresh_key(key: str) -> str:
    """A widget keeps its selection, and would ignore a second click on it. So each click gets a new widget."""
    return f"{key} {st.session_state.get(f'clicks {key}', 0)}"


def _retire_key(key: str) -> None:
    st.session_state[f"clicks {key}"] = st.session_state.get(f"clicks {key}", 0) + 1


def csv_button(
    name: str, table: pd.DataFrame | Callable[[], pd.DataFrame], provenance: Mapping[str, Any], key: str
) -> None:
    st.download_button(
        "CSV",
        lambda: to_csv(table() if callable(table) else table, provenance),
        f"{download_name(name, provenance)}.csv",
        "text/csv",
        key=f"csv {key}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def table(
    name: str, data: pd.DataFrame, provenance: Mapping[str, Any], headers: Mapping[str, str] | None = None
) -> None:
    """`headers` renames columns on the page. The CSV keeps the names that the commands use."""
    st.dataframe(_subtasks_spelled(readable(data.rename(columns=headers or {}))), hide_index=True)
    csv_button(name, data, provenance, f"table {name}")


def entry_box(label: str, on_entry: Callable[[str], None], **options: Any) -> None:
    """A box that empties when its text is entered. As a form, it is entered once, however late a message comes."""

    def entered() -> None:
        if typed := st.session_state[label].strip():
            on_entry(typed)

    with (
        st.form(f"form {label}", clear_on_submit=True, border=False),
        st.container(horizontal=True, wrap=False, vertical_alignment="bottom", gap="xsmall", key=f"entry {label}"),
    ):
        st.text_input(label, key=label, **options)
        st.form_submit_button("Go", key=f"enter {label}", on_click=entered)


def component(name: str, *scripts: str, html: str | None = None, css: str | None = None) -> Any:
    """A browser component made of files in `text/assets`. Registering the same one again changes nothing."""
    return st.components.v2.component(f"rasteer_{name}", html=html, css=css, js=asset(*scripts))
