"""A self-contained HTML page, for the report and the worksheet."""

import pandas as pd

from rasteer_core.display import plain_html

SHARE_COLUMNS = ("accuracy", "low", "high", "lowest_draw", "highest_draw", "pass@1")

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #1c1e21 }
table { border-collapse: collapse; margin: .8rem 0; display: block; overflow-x: auto }
th, td { padding: .15rem .5rem; text-align: right }
th { border-bottom: 1px solid #888 } td:first-child, th:first-child { text-align: left }
pre { background: #f2f3f5; padding: .6rem; white-space: pre-wrap } .note { color: #555; font-size: .9rem }
.lead { font-weight: 600 } .whole { break-inside: avoid } .new-page { break-before: page }
ul.choices { list-style: "☐  " } .line { border-bottom: 1px solid #999; height: 2rem }
"""


def page(title: str, body: list[str], script: str = "") -> str:
    head = f'<meta charset="utf-8"><title>{plain_html(title)}</title><style>{_STYLE}</style>'
    head += f"<script>{script}</script>" if script else ""
    return "\n".join(
        ['<!doctype html><html lang="en">', f"<head>{head}</head><body>", tag("h1", title), *body, "</body></html>"]
    )


def tag(name: str, text: object, style: str = "") -> str:
    """An element that holds plain text."""
    return f"<{name}{f' class={style}' if style else ''}>{plain_html(text)}</{name}>"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table for reading: shares as percentages, and an interval in one column."""
    is_share = "accuracy" in table or "pass@1" in table
    shown = table.copy()
    for column in table.select_dtypes("float"):
        form = "{:.1%}" if is_share and column in SHARE_COLUMNS else "{:+.1%}" if column == "change" else "{:.4g}"
        shown[column] = [("" if pd.isna(value) else form.format(value)) for value in table[column]]
    if "low" in shown and "high" in shown:
        shown["low"] = shown["low"] + " – " + shown.pop("high")
    return shown.rename(columns={"low": "95% interval"}).rename(columns=lambda name: name.replace("_", " "))


def table_html(table: pd.DataFrame) -> str:
    return readable(table).to_html(index=False, border=0, escape=True)
