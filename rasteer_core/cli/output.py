"""What a command prints: a table or one JSON object on stdout."""

import json
import math
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rasteer_core.cli.progress import tell
from rasteer_core.engine.models.facts import Facts, ModelWarning, facts_key, warnings_about
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.store.cache import model_prefix, open_store
from rasteer_core.engine.weights import choice_warnings, device_warnings
from rasteer_core.text.labels import printable
from rasteer_core.text.methods import methods_paragraph
from rasteer_core.text.nested import with_each
from rasteer_core.text.tables import readable

# A command prints them itself, with its other notes.
warnings.simplefilter("ignore", ModelWarning)


@dataclass
class Output:
    fields: dict[str, Any]  # for --json
    shown: list[str | pd.DataFrame] = field(default_factory=list)  # for a person
    warnings: list[str] = field(default_factory=list)

    def emit(self, as_json: bool) -> None:
        general = _about_the_model(self.fields.get("provenance") or {})
        for warning in dict.fromkeys([*general, *self.warnings]):
            tell(f"Note: {warning}")
        if as_json:
            listed = list(dict.fromkeys([*general, *self.fields.get("warnings", [])]))
            provenance = self.fields.get("provenance") or {}
            methods = {"methods": methods_paragraph(provenance)} if "settings" in provenance else {}
            print(_as_json(methods | self.fields | ({"warnings": listed} if listed else {})))
            return
        console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
        for item in self.shown:
            if isinstance(item, pd.DataFrame):
                console.print(_table(item))
            else:
                console.print(printable(item), soft_wrap=True)


def _about_the_model(provenance: dict[str, Any]) -> list[str]:
    """`Setup.warnings`, for the model that a result came from."""
    chosen = choice_warnings(provenance.get("model", ""), provenance.get("dtype", ""))
    store = open_store()
    name = provenance.get("model")
    source = store.get(model_prefix(name) + "source", Source) if name else None
    known = provenance.get("warnings", [])
    # An entry from the first release has no warnings of its own.
    if not known and source and source.revision == provenance.get("revision"):
        known = warnings_about(source, store.get(facts_key(source.name, source.revision), Facts), provenance["dtype"])
    return known + chosen + device_warnings


def fields_of(result: Any, *names: str) -> dict[str, Any]:
    """These of a result's attributes, and the two that every result has."""
    return {name: getattr(result, name) for name in (*names, "methods", "provenance")}


def records(table: pd.DataFrame) -> list[Any]:
    return table.to_dict("records")


def _as_json(fields: dict[str, Any]) -> str:
    """A table becomes its records. JSON has no NaN or infinity, so they become null."""
    plain = with_each(fields, pd.DataFrame, records)
    return json.dumps(with_each(plain, float, lambda number: number if math.isfinite(number) else None))


def _table(frame: pd.DataFrame) -> Table:
    frame = readable(frame)
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for column in frame:
        table.add_column(Text(printable(str(column))), justify="right", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table
