"""The public API documents itself, and its examples run."""

import doctest
import inspect
import json
import re
from dataclasses import replace
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import rasteer_core
from benchmarks.every_analysis import ANALYSES, contents_of, differences, telling_task
from rasteer_core import Plan, RasteerError, Scoring, Study
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.effects.effects import Effects
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.analyses.scan.scan import Scan
from rasteer_core.components import Component
from rasteer_core.engine.models import catalog
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.store.cache import model_prefix, open_store
from rasteer_core.humaneval.results import HumanEval
from rasteer_core.study import setup_of
from tests.small import shrink_searches, shrink_warming
from tests.tiny import given, plan_for, small_task


def returned_by(method):
    annotation = inspect.signature(method).return_annotation
    return [
        kind for kind in get_args(annotation) or [annotation] if inspect.isclass(kind) and issubclass(kind, Displayed)
    ]


RESULTS = {
    Ranking,
    *(kind for _, method in inspect.getmembers(Study, inspect.isfunction) for kind in returned_by(method)),
}
RETURNED = [*sorted(RESULTS, key=str), Component]
PUBLIC = [getattr(rasteer_core, name) for name in rasteer_core.__all__]
DOCUMENTED = {kind.__name__: kind for kind in PUBLIC + RETURNED} | {
    f"{kind.__name__}.{name}": method
    for kind in (Study, Plan, Scan, Ranking, Effects)
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if not name.startswith("_")
    and not isinstance(method, cached_property)
    and name not in ("charts", "summary", "procedure")
}


def marks_of(name):
    return [pytest.mark.slow, *([pytest.mark.sandbox] if "humaneval" in name.lower() else [])]


@pytest.fixture(scope="module")
def studies():
    """While one is held, the stand-in's weights stay loaded."""
    return []


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in DOCUMENTED])
def test_the_docstring_names_every_argument_and_its_example_runs(
    name, tiny, small_grids, problems, studies, monkeypatch
):
    documented = DOCUMENTED[name]
    if documented not in (*RETURNED, RasteerError):
        prose = documented.__doc__.partition(">>>")[0]
        for argument in list(inspect.signature(documented).parameters)[inspect.isfunction(documented) :]:
            assert re.search(rf"`{argument}`|^ +{argument}:", prose, re.MULTILINE), argument
    # A tiny model on a few prompts stands in for GPT-2.
    monkeypatch.chdir(problems.rename(problems.with_name("HumanEval.jsonl")).parent)
    source = Source(catalog.DEFAULT_MODEL, "tiny", json.loads((tiny() / "config.json").read_text()))
    open_store().put(model_prefix(source.name) + "source", source)
    monkeypatch.setattr(Source, "folder", lambda _: tiny())
    # A circuit needs counterfactuals that the model follows.
    task = telling_task(tiny()) if name.lower().endswith("circuit") else small_task(8 if "probe" in name.lower() else 2)
    monkeypatch.setattr("rasteer_core.study.load_task", lambda name, *_, **__: replace(task, name=name))
    shrink_warming(monkeypatch)
    monkeypatch.setattr("rasteer_core.teaching.warming.load_task", lambda name, _: replace(task, name=name))
    # tests/experiments runs the whole report.
    monkeypatch.setattr("rasteer_core.experiments.report.REPORTED", ["top-k"])
    names = {kind.__name__: kind for kind in PUBLIC + RETURNED}
    names |= {"study": Study(), "plan": Plan(source.name, {"L1H1": 1.5})}
    studies[:] = [names["study"]]
    (example,) = doctest.DocTestFinder(recurse=False).find(documented, name, globs=names)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert tried, "its docstring needs an example"
    assert not failed


@pytest.mark.slow
def test_every_result_plots_and_shows_itself_briefly(tiny, small_grids):
    task = telling_task(tiny())
    marked_up = tuple(replace(example, subtask=f"<i>{example.subtask}") for example in task.examples)
    study = Study(tiny(), replace(task, examples=marked_up))
    runs = pd.DataFrame({"run": ["unsteered"], "pass@1": 0.5, "low": 0.1, "high": 0.9, "problems": 2})
    results = [result for analysis in ANALYSES.values() if isinstance(result := analysis(study), Displayed)]
    results += [study.scan().rank(), study.explain("<b>f(1"), study.inspect("L1H1", "<b>f(1"), HumanEval(runs, runs)]
    assert {next(kind for kind in type(result).mro() if kind in RESULTS) for result in results} == RESULTS
    for result in results:
        assert all(result.plot(name).data for name in (None, *result.charts()))
        assert result.procedure() in result.methods and result.procedure().endswith(".")
        assert not re.search(r" = |\b[0-9a-f]{16}\b|None", result.methods)
        assert 2 <= len(repr(result).splitlines()) <= 12
    for result in (study, *results):
        assert "<table" in result._repr_html_() and not re.search("<i>|<b>f", result._repr_html_())


def test_a_demo_takes_one_text_as_one_prompt(study, tmp_path, monkeypatch):
    monkeypatch.setattr("rasteer_core.study.demo_page", lambda _, __, asks: given("|".join(ask.prompt for ask in asks)))
    assert study.demo(tmp_path / "demo.html", "f(1").read_text() == "f(1"


COUNTED = {
    "effects": lambda study, count: study.effects(prompts=count),
    "circuit's prompts": lambda study, count: study.circuit(prompts=count, steps=1),
    "circuit's steps": lambda study, count: study.circuit(prompts=2, steps=count),
    "ablate": lambda study, count: study.ablate(["L1H1"], replacement="zero", prompts=count),
    "draws": lambda study, count: study.random_control(plan_for(study), draws=count),
    "passages": lambda study, count: study.perplexity(plan_for(study), passages=count),
    "fit's steps": lambda study, count: study.fit(steps=count),
    "fit's heads": lambda study, count: study.fit(steps=1, max_heads=count),
    "generate": lambda study, count: study.generate("f(1", max_new_tokens=count),
    "sweep": lambda study, count: study.sweep(top_k=[count], scale=1.5),
    "seed": lambda study, count: Study(setup_of(study).name, seed=count).provenance,
    "shots": lambda study, count: Study(setup_of(study).name, shots=count).provenance,
}


@pytest.fixture(scope="module")
def telling(tiny):
    return telling_task(tiny())


@pytest.mark.parametrize("name", COUNTED)
def test_a_count_is_a_whole_number_from_python_or_numpy(tiny, telling, name, monkeypatch):
    shrink_searches(monkeypatch)
    study = Study(tiny(), telling)
    with pytest.raises(RasteerError, match="must be a whole number, not float"):
        COUNTED[name](study, 2.5)
    assert not differences(contents_of(COUNTED[name](study, np.int64(2))), contents_of(COUNTED[name](study, 2)), 0)


def test_a_plan_made_with_numpys_numbers_is_saved_as_any_other(study):
    def saved(threshold, gate, k, scale):
        return study.scan().rank(Scoring(accuracy_threshold=threshold, gate=gate)).top(k, scale).to_json()

    assert saved(np.float32(0.5), np.False_, np.int64(2), np.float32(1.5)) == saved(0.5, False, 2, 1.5)
