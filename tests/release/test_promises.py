"""A program written against the release keeps working, and what the release stored opens whole."""

import json
import platform
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from rasteer_core import Plan, RasteerError, Study
from tests.caches import store_entries, stored_entries
from tests.release import surface
from tests.release.conftest import FIRST, THIRD, only
from tests.small import shrink_searches, shrink_warming

APP = Path(__file__).parents[2] / "app.py"
# These must be there, but their wording and the verdict may be corrected.
PROSE = {"sentence", "methods", "does", "outcome", "verdict", "warnings", "notes", "version"}
# Stored, these open as they were. Computed again they differ: the ladder took heads that were not reliable, the line
# stopped before its statement's end, and patching led even where the counterfactuals made no difference.
CORRECTED = ("explain.interventions", ".line", "experiment verdicts", "effects someone")
# This file's mirrored rows were split apart.
CORRECTED += ("choices.csv", "forced choice", "explain a row", "top by effect", "effects")
# A few prompts of a file were its first rows, and a curve pooled opposite answers.
CORRECTED += ("circuit.table", "circuit someone", "tuning.table")
# No page of the docs named these attributes of results. The arithmetic is known only while weights are loaded.
INTERNAL = {"held", "patch", "part_named", "arithmetic"}
# These belong to a machine, or to a recipe that may be improved.
RECOMPUTED = {"fit", "fitted plan", "cache", "warm", "export"}

EVERY_PARAMETER = {
    "model": surface.MODEL,
    "task": "agreement",
    "dtype": "float32",
    "bos": "0",
    "prompt": "f(1",
    "expect": ")",
    "k": "60",
    "scale": "1.25",
    "kind": "both",
    "hand": "L1H1x1.5_L0N4x0.0",
    "metric": "recall",
    "threshold": "0.5",
    "tau": "0.9",
    "gate": "0",
    "group": "mlps",
    "component": "L1H2",
    "show": "neurons",
    "neurons": "2",
    "split": "test",
    "tool": "hand",
    "tokens": "128",
    "guard": "1",
    "heads": "3",
    "given": "1",
    "experiment": "humaneval",
    "quick": "0",
    "step": "8",
    "against": "))",
    "rank": "direct",
    "reader": "L0H1",
    "lens": "rank",
    "effect": "sensitivity",
    "cost": "2.5",
    "guesses": "0-1",
    "lesson": "1",
    "bias": "0.5",
    "biases": '{"))":1.5}',
    "learn": "both",
    "pair": "2",
    "first": ")",
    "second": "))",
    "by": "subtask",
    "edges": "20",
    "edge": "3",
    "counterfactual": "f+1",
}
OTHER_VALUES = {
    "task": "deep-parentheses code mixed add subtract multiply divide past-tense other-names arguments no-comment "
    "several-lines counting ioi greater-than verb-choice",
    "rank": "patching sensitivity",
    "dtype": "bfloat16",
    "kind": "neurons",
    "metric": "precision",
    "group": "here elsewhere other heads rest",
    "show": "scatter spread effects",
    "tool": "generate fit save prompts",
    "experiment": "metrics tau threshold circuit circuit-by-position arithmetic controls random-network mean-output "
    "restricted transfer guard few-heads fitted-transfer verdicts as-published baselines",
}


def broken(now, then, where, values=True, corrected=()):
    """Wherever something that was there is gone, or has another value. More may have been added."""
    values &= not any(part in where for part in corrected)
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then.keys() - INTERNAL:
            if name not in now:
                yield f"{where} has lost {name}"
            elif name not in PROSE and (values or name not in ("scales", "settings", "curve", "changes", "real")):
                yield from broken(now[name], then[name], f"{where}.{name}", values, corrected)
    elif not values:
        if then is not None and type(now) is not type(then) and not {type(now), type(then)} <= {int, float}:
            yield f"{where} is now a {type(now).__name__}"
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for place, (new, old) in enumerate(zip(now, then, strict=True)):
            yield from broken(new, old, f"{where}[{place}]", values, corrected)
    elif "\ufffd" in str(then):  # part of a character is now given as its bytes
        return
    elif now != (pytest.approx(then, rel=1e-4, abs=2e-4) if isinstance(then, float) else then):
        yield f"{where} is {now!r:.60}, and was {then!r:.60}"


def results_of(release, seen):
    results = surface.cached_results()
    if release.name != FIRST:
        results |= surface.second_results()
    if release.name == THIRD:
        results |= surface.third_results()
    return surface.as_json(results, seen["results"])


@pytest.fixture
def same_python(seen):
    if platform.python_version() != seen["python"]:
        pytest.skip("perplexity is measured on text that comes with Python, and this is another release of it")


def test_functions_take_what_they_took(weights, seen):
    now = surface.signatures()
    for name, then in seen["signatures"].items():
        required = {each[0]: each[2] for each in then if "_empty" in each[2]}  # these may gain a default
        now[name] = [[argument, kind, required.get(argument, default)] for argument, kind, default in now[name]]
        positional = [each for each in then if each[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert all(each in now[name] for each in then), name
        assert all("_empty" not in each[2] for each in now[name] if each not in then), name


def test_commands_keep_their_flags_and_exit_statuses(weights, seen):
    for name, flags in seen["flags"].items():
        assert set(flags) <= set(surface.flags_of(name)), name
    assert {command: surface.run(command)[0] for command in seen["statuses"]} == seen["statuses"]


# The releases were recorded on one model, so what this tree computes for one serves the next.
_computed = {}


@pytest.mark.sandbox
def test_results_are_computed_as_they_were(release, weights, seen, same_python, monkeypatch):
    store_entries(_computed)
    held = Study(surface.MODEL, "task.csv")  # otherwise each command would load the weights again
    found = []
    for name, result in results_of(release, seen).items():
        found += broken(result, seen["results"][name], name, name not in RECOMPUTED, CORRECTED)
    for command, fields in seen["commands"].items():
        with monkeypatch.context() as patch:
            if command.startswith("warm"):
                _computed.update(stored_entries())
                shrink_searches(patch)
                shrink_warming(patch)
            output = surface.output_of(command)
        found += broken(output, fields, command, command.split()[0] not in RECOMPUTED, CORRECTED)
    del held
    assert not found, "\n".join(found)


def test_stored_results_open_with_no_weights_and_no_network(release, stored, seen, same_python):
    found = list(broken(results_of(release, seen), seen["results"], "results"))
    for command in seen["commands"].keys() - surface.OTHER_COMMANDS:
        found += broken(surface.output_of(command), seen["commands"][command], command)
    assert not found, "\n".join(found)
    assert surface.output_of("cache info")["models"][0]["warmed"]
    with pytest.raises(RasteerError):
        Study(surface.MODEL, "task.csv").explain("never seen(1")


def test_saved_plans_open_whole(release):
    plans = list(Path().glob("*.json"))
    assert {json.loads(path.read_text())["format"] for path in plans} == ({1, 2} if release.name == THIRD else {1})
    for path in plans:
        assert Plan.load(path).to_json() == path.read_text()


@only(THIRD)
def test_links_keep_their_parameters(release, monkeypatch):
    """The page writes back the parameters that it understood, and says which it did not."""
    monkeypatch.setenv("RASTEER_MODE", "unrestricted")
    # Otherwise a download is tried, and if it fails before the page ends, the view goes back to another model.
    monkeypatch.setattr("rasteer_core.engine.weights.Weights.available", False)
    surface.output_of(f"cache import {release / 'bundle.zip'}")
    others = [{name: value} for name, values in OTHER_VALUES.items() for value in values.split()]
    for query in (EVERY_PARAMETER, *others):
        app, query = AppTest.from_file(APP, default_timeout=60), {"model": surface.MODEL} | query
        app.query_params.update(query)
        app.run()
        assert not any("ignored" in each.value for each in app.warning), query
        written = {name: each[0] if isinstance(each, list) else each for name, each in app.query_params.items()}
        assert {name: written.get(name) for name in query} == query


@only(FIRST)
def test_an_outdated_result_says_so_and_is_computed_again_with_the_weights(stored, request):
    command = surface.CACHED_COMMANDS[5]
    outdated = surface.output_of(command)
    assert (outdated["sensitivity"], outdated["sources"], outdated["rescue"]) == (None, None, None)
    assert "earlier release" in outdated["warnings"][-1]
    request.getfixturevalue("weights")
    fresh = surface.output_of(command)
    assert fresh["sensitivity"] and fresh["sources"] and not fresh["warnings"]
