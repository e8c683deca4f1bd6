"""One model's experiments as a self-contained HTML page, with a CSV for every table."""

from pathlib import Path
from typing import Any

import pandas as pd
from plotly.offline import get_plotlyjs

from rasteer_core.analyses.scan.figures import head_accuracy
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.drawing.publishing import standalone
from rasteer_core.drawing.style import Chart
from rasteer_core.engine.progress import steps
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.answering import RULE
from rasteer_core.experiments.figures import answer_first
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.paper import CITATION, beside_the_paper
from rasteer_core.experiments.registry import EXPERIMENTS, QUESTIONS, REPORTED, run_experiment, unsuited
from rasteer_core.experiments.series import plain_table
from rasteer_core.experiments.trial import Trial
from rasteer_core.intervention import UNSTEERED
from rasteer_core.text.documents import render
from rasteer_core.text.methods import download_name
from rasteer_core.text.saving import check_writable, make_folder, write_file
from rasteer_core.text.tables import to_csv

_PAGE = "report.html"


def report_folder(out: str | Path) -> Path:
    """The folder, made if need be. It must be empty or hold an earlier report."""
    folder = make_folder(out)
    check_writable(folder / _PAGE)
    if not _is_ours(folder / _PAGE) and any(not file.name.startswith(".") for file in folder.iterdir()):
        raise RasteerError(f"{out} has files in it, and no earlier report. Choose a new or empty folder.")
    return folder


def _is_ours(file: Path) -> bool:
    """Every release has given its page this title, and its tables this last column."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(100_000)
    if file.name == _PAGE:
        return b"<title>RaSTEER on " in start
    return start.partition(b"\n")[0].rstrip().endswith(b",provenance")


def write_report(trial: Trial, out: str | Path) -> Path:
    """Nothing is written until all of it is ready, and no file is replaced that a report did not write."""
    folder = report_folder(out)
    setup = trial.setup
    ranking = trial.ranking()
    files = {"components.csv": to_csv(ranking.table, ranking.provenance)}
    tables = {}
    sections = {}
    left_out = {name: reason for name, reason in unsuited(setup.task).items() if name in REPORTED}
    for name in steps("Running the experiments", [name for name in REPORTED if name not in left_out]):
        try:
            finding = run_experiment(trial, name).compute()
        except RasteerError as error:
            left_out[name] = str(error)
            continue
        tables[name] = finding.table
        sections[name] = _section(name, finding)
        files |= {file: to_csv(table, finding.provenance) for file, table in _tables(name, finding).items()}
    paper = beside_the_paper(
        ranking, outcomes(setup, UNSTEERED, "test").compute(), tables.get("top-k"), tables.get("arithmetic")
    )
    if len(paper):
        files["beside-the-paper.csv"] = to_csv(paper, ranking.provenance)
    page = render(
        "report",
        ranking=ranking,
        effort=trial.effort,
        notes=[*setup.warnings, RULE],
        citation=CITATION,
        paper=plain_table(paper),
        best=plain_table(ranking.table.head(10).round(3)),
        scan_figure=_drawn(head_accuracy(ranking.table, setup.shape), ranking.provenance),
        questions={
            question: [sections[name] for name in names if name in sections]
            for question, names in QUESTIONS.items()
            if sections.keys() & names
        },
        left_out={EXPERIMENTS[name].title: reason for name, reason in left_out.items()},
        plotly=get_plotlyjs(),
    )
    # The page goes first, since it marks the folder as a report's.
    files = {_PAGE: page.encode()} | files
    for file in map(folder.joinpath, files):
        check_writable(file)
        if file.exists() and not _is_ours(file):
            raise RasteerError(
                f"{file} is not from a report, and would be replaced. Move it, or choose another folder."
            )
    for name, data in files.items():
        write_file(folder / name, data)
    return folder / _PAGE


def _tables(name: str, finding: Finding) -> dict[str, pd.DataFrame]:
    """By the names of their files."""
    return {f"{name}.csv": finding.table} | {f"{name}-{title}.csv": table for title, table in finding.details.items()}


def _section(name: str, finding: Finding) -> dict[str, Any]:
    tables = {file: plain_table(table) for file, table in _tables(name, finding).items()}
    charts = answer_first(finding.charts())
    figures = [_drawn(chart, finding.provenance) for chart in charts]
    return {"experiment": EXPERIMENTS[name], "finding": finding, "figures": figures, "tables": tables}


def _drawn(chart: Chart, provenance: dict[str, Any]) -> str:
    image = {"format": "svg", "filename": download_name(chart.name, provenance)}
    config = {"displaylogo": False, "toImageButtonOptions": image}
    return standalone(chart, provenance).to_html(full_html=False, include_plotlyjs=False, config=config)
