"""HTML from the templates beside this file. Every value is escaped, so users' text stays text."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from rasteer_core.text.labels import quoted, run_length
from rasteer_core.text.tables import readable

ASSETS = Path(__file__).with_name("assets")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rasteer_core.text"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@cache
def asset(*names: str) -> str:
    """Scripts, styles or markup from `assets/`, joined as they are."""
    return "\n".join((ASSETS / name).read_text(encoding="utf-8") for name in names)


def with_chips(sentence: str) -> Markup:
    """The sentence, with each quoted token as a chip."""
    chip = Markup('<span class="chip" data-count="{}">{}</span>')
    stretches = enumerate(re.split("«([^«»]+)»", sentence))
    return Markup().join(chip.format(run_length(text), text) if place % 2 else text for place, text in stretches)


_TEMPLATES.globals["asset"] = lambda *names: Markup(asset(*names))
_TEMPLATES.filters |= {
    "chips": with_chips,
    "chip": lambda token: with_chips(quoted(token)),
    "table": lambda table: Markup(readable(table).to_html(index=False, border=0, escape=True)),
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
