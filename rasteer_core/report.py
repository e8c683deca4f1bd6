"""One model's experiments as a self-contained HTML page, with a CSV for every table."""

import json
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from rasteer_core.display import to_csv
from rasteer_core.documents import page, table_html, tag
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.paper import CITATION, beside_the_paper
from rasteer_core.experiments.registry import EXPERIMENTS, REPORTED, run_experiment
from rasteer_core.experiments.trial import Finding, Trial
from rasteer_core.figures.findings import finding_charts
from rasteer_core.figures.ranking import head_accuracy
from rasteer_core.figures.style import Chart
from rasteer_core.progress import steps
from rasteer_core.saving import check_writable, make_folder, write_file
from rasteer_core.steering.evaluation import outcomes


def write_report(trial: Trial, out: str | Path) -> Path:
    folder = make_folder(out)
    check_writable(target := folder / "report.html")
    bench, ranking = trial.bench, trial.ranking()
    findings: dict[str, Finding] = {}
    sections = []
    for name in steps("Running the experiments", REPORTED):
        sections += [tag("h2", EXPERIMENTS[name].title), tag("p", EXPERIMENTS[name].question)]
        try:
            findings[name] = run_experiment(trial, name)
        except RasteerError as error:
            sections.append(tag("p", f"Not run: {error}", "lead"))
        else:
            sections += _section(trial, name, findings[name], folder)
    tables = {name: finding.table for name, finding in findings.items()}
    paper = beside_the_paper(ranking, outcomes(bench, {}, "test"), tables.get("top-k"), tables.get("arithmetic"))
    write_file(folder / "components.csv", to_csv(ranking.table, ranking.provenance))
    if len(paper):
        write_file(folder / "beside-the-paper.csv", to_csv(paper, ranking.provenance))
    body = [
        tag("p", f"An independent implementation of: {CITATION}"),
        tag("p", f"{trial.effort.label} Settings are chosen on dev, and accuracies are from test.", "lead"),
        tag("pre", json.dumps(ranking.provenance)),
        tag("h2", "Beside the paper"),
        table_html(paper) if len(paper) else tag("p", "The paper has no figures for this model and task."),
        tag("h2", "The scan"),
        _drawn(head_accuracy(ranking, bench.shape)),
        table_html(ranking.table.head(10).round(3)),
        *sections,
    ]
    write_file(target, page(f"RaSTEER on {bench.name}", body, get_plotlyjs()).encode())
    return target


def _section(trial: Trial, name: str, finding: Finding, folder: Path) -> list[str]:
    tables: dict[str, pd.DataFrame] = {name: finding.table} | {f"{name}-{k}": v for k, v in finding.details.items()}
    for title, table in tables.items():
        write_file(folder / f"{title}.csv", to_csv(table, finding.provenance))
    return [
        tag("p", finding.sentence, "lead"),
        *map(_drawn, finding_charts(finding, trial.bench.shape)),
        *(f"<details>{tag('summary', f'{title}.csv')}{table_html(table)}</details>" for title, table in tables.items()),
        *(tag("p", note, "note") for note in finding.notes),
    ]


def _drawn(chart: Chart) -> str:
    figure = go.Figure(chart.figure.to_dict()).update_layout(template="plotly_white")
    return figure.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False})
