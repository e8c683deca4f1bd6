"""An experiment's series and tables in plain words. JSON and CSV keep the short names, which programs rely on."""

import re

import pandas as pd

from rasteer_core.text.labels import counted
from rasteer_core.text.tables import readable

BASELINE = "unsteered"
RASTEER = "RaSTEER"
RANDOM = "random"
BIASES = "token biases"
_SERIES = {
    "RaSTEER": "most reliable heads (RaSTEER)",
    "random": "chosen at random",
    "bottom": "least reliable",
    "both": "heads and neurons",
    "f1": "ranked by F1",
    "recall": "ranked by recall",
    "precision": "ranked by precision",
    "circuit": "heads found by patching",
    "mean output": "their mean output added",
    "unsteered, candidates only": "unsteered, only answers allowed",
    "steered, candidates only": "steered, only answers allowed",
    "random weights": "untrained",
    "random weights, steered": "untrained, steered",
    "ours": "our choices",
    "as published": "the authors' choices",
    "as published, one scale": "the authors' choices, one scale",
    "rescue": "mistakes rescued by reliable heads",
    "culprits": "mistakes mended by halving heads",
    "rescue and culprits": "mistakes mended both ways",
    "random heads' rescue": "mistakes rescued by random heads",
    "false alarm: wrong answer": "wrong answers rescued",
    "false alarm: prose": "answers rescued after prose",
    "guarded": "steered only at a fault",
    "fitted on mixed": "fitted on a mix of templates and code",
    "fitted on parentheses": "fitted on the paper's template",
    "few-shot": "solved examples in the prompt",
}
_COLUMNS = {
    "series": "what was tried",
    "subtask": "sub-task",
    "n": "cases",
    "top k": "number turned up",
    "scale": "multiplied by",
    "top1": "top-1 accuracy",
    "lowest draw": "worst random choice",
    "highest draw": "best random choice",
    "generality": "sub-tasks it is reliable on",
    "tag": "kind",
    "shared": "heads in both rankings",
    "effect": "effect of patching",
    "before": "perplexity unsteered",
    "after": "perplexity steered",
    "change": "rise in perplexity",
    "as published": "with the authors' choices",
}
_TITLES = {
    "means": "The means behind the answer",
    "counts": "Components that are reliable on some sub-task",
    "generality": "Heads and neurons, by the number of sub-tasks that they are reliable on",
    "effects": "The effect of patching each head",
    "faithfulness": "How much of the behaviour the first heads keep",
    "overlap": "Heads that the two rankings share",
    "perplexity": "The cost on general text",
    "heads": "The heads that are reliable with the authors' choices",
    "methods": "Every method, with its setting and its costs",
    "readout": "The read-out, beside the same fit on an untrained copy",
}
# In the table of methods.
PLACES = {"task": "On the task", "unseen": "On other templates", "code": "On real code"}
AMONG_CANDIDATES = "code_candidates"


def is_curve(table: pd.DataFrame) -> bool:
    return "top_k" in table and table.groupby("series")["top_k"].nunique().max() > 1


def series_label(series: str) -> str:
    return _SERIES.get(series, series)


def figure_label(figure: str) -> str:
    """A row of the table that sets our figures beside the paper's."""
    return re.sub(r"with generality (\d+)", lambda level: f"reliable on {counted(int(level[1]), 'sub-task')}", figure)


def table_title(name: str) -> str:
    return _TITLES.get(name, name.capitalize())


def plain_table(table: pd.DataFrame) -> pd.DataFrame:
    shown = _methods_table(table) if "setting" in table else readable(table)
    for column, label in (("series", series_label), ("network", series_label), ("figure", figure_label)):
        if column in shown:
            shown[column] = shown[column].map(label)
    return shown.rename(columns=_COLUMNS)


def _methods_table(methods: pd.DataFrame) -> pd.DataFrame:
    def with_interval(*columns: str) -> list[str]:
        return [f"{share:.1%} ({low:.1%} – {high:.1%})" for share, low, high in methods[list(columns)].to_numpy()]

    shown = methods[["series"]].copy()
    for place, title in (PLACES | {AMONG_CANDIDATES: "On real code, among the closers"}).items():
        if place in methods:
            shown[f"accuracy {title.lower()}"] = with_interval(place, f"{place}_low", f"{place}_high")
            if methods["seeds"].max() > 1:
                shown[f"spread of seeds {title.lower()}"] = methods[f"{place}_spread"].map("{:.1%}".format)
    for genre in ("prose", "code"):
        shown[f"rise in perplexity on {genre}"] = methods[f"{genre}_cost"].map("{:+.1%}".format)
    if "early_closes" in methods:
        shown["closes a bracket too early"] = with_interval("early_closes", "early_low", "early_high")
    shown["numbers learned"] = methods["numbers"].map("{:,}".format)
    shown["seconds to choose"] = methods["seconds"].map("{:.0f}".format)
    return shown.assign(setting=methods["setting"])
