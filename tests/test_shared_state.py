"""In every method of `Study`, a result is the same after others that differ from it in one setting as it is alone."""

import inspect
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.every_analysis import ANALYSES, PROMPT, contents_of, differences, plan_of, telling_task
from rasteer_core import Plan, RasteerError, Scoring, Study
from rasteer_core.study import setup_of
from tests.small import shrink_searches

# For each parameter of any method, a value that no line of ANALYSES gives it.
OTHER_ARGUMENTS = {
    "against": "(",
    "answers": ["))", ")"],
    "at": "last",
    "block": [3],
    "bracket": 6,
    "by": "subtask",
    "component": "L0H0",
    "components": ["L0H2"],
    "counterfactual": PROMPT.replace("42", "43"),
    "draws": 1,
    "expect": ")",
    "guard": True,
    "keep": True,
    "key": 2,
    "kind": "both",
    "learn": "biases",
    "max_cost": 0.001,
    "max_heads": 1,
    "max_new_tokens": 1,
    "passages": 2,
    "prompt": PROMPT.replace("42", "24"),
    "prompts": 2,
    "query": 5,
    "ranking": "bottom",
    "replacement": "zero",
    "scale": 2.0,
    "scoring": Scoring("recall", 0.3, 0.6, False),
    "sites": ["z"],
    "split": "train",
    "steps": 3,
    "top_k": [3],
}
# These choose where a result goes, or choose among whole grids and experiments, whose own tests vary them.
NOT_VARIED = {"out", "on_step", "quick", "name"}


def other_studies(folder, other_folder, task):
    """Every task keeps its name, as a file does when it is edited and uploaded again."""

    def edited(change):
        return replace(task, examples=tuple(replace(example, **change(example)) for example in task.examples))

    other_answer = {")": "))", "))": ")"}
    yield Study(other_folder, task)
    yield Study(folder, task, dtype="int8")
    yield Study(folder, task, bos=False)
    yield Study(folder, task, seed=1)
    yield Study(folder, edited(lambda row: {"answer": other_answer[row.answer]}))
    yield Study(folder, edited(lambda row: {"subtask": f"kind {row.subtask}"}))
    yield Study(folder, edited(lambda row: {"factors": (("depth", 5 - len(row.answer)),)}))
    yield Study(
        folder, edited(lambda row: {"counterfactual": ("h" + row.counterfactual[0][1:], row.counterfactual[1])})
    )


class Varying:
    """Stands in for a study. A call is made once for each of its parameters, with that one changed."""

    def __init__(self, study):
        self._study = study
        self._setup = setup_of(study)
        plan = plan_of(study)
        self._plans = [None, Plan(plan.model, plan.scales), Plan(plan.model, {"L0H1": 0.5}, biases=plan.biases)]

    def __getattr__(self, name):
        method = getattr(self._study, name)
        signature = inspect.signature(method)

        def call(*arguments, **options):
            given = signature.bind(*arguments, **options).arguments
            for parameter in sorted(signature.parameters.keys() - NOT_VARIED):
                assert parameter in {*OTHER_ARGUMENTS, "plan"}, f"give {parameter} a value in OTHER_ARGUMENTS"
                for value in self._plans if parameter == "plan" else [OTHER_ARGUMENTS[parameter]]:
                    with suppress(RasteerError):
                        contents_of(method(**given | {parameter: value}))

        return call


def all_results(study):
    return {name: contents_of(analysis(study)) for name, analysis in ANALYSES.items()}


@pytest.mark.slow
def test_a_result_is_the_same_after_others_as_alone(tiny, tmp_path, monkeypatch):
    shrink_searches(monkeypatch)
    folder = tiny()
    with monkeypatch.context() as patch:
        patch.setenv("RASTEER_CACHE", str(tmp_path / "alone"))
        command = [sys.executable, "-m", __name__, folder, tmp_path / "alone.pickle"]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    alone = pickle.loads((tmp_path / "alone.pickle").read_bytes())

    task = telling_task(folder)
    for other in other_studies(folder, tiny("llama"), task):
        for analysis in ANALYSES.values():
            with suppress(RasteerError):  # a circuit is refused where the model does not follow the task
                contents_of(analysis(other))
    study = Study(folder, task)
    for name, analysis in ANALYSES.items():
        if name != "export":  # it is never stored
            analysis(Varying(study))
    after = all_results(study)
    assert {name: paths for name in ANALYSES if (paths := differences(after[name], alone[name], 1e-4))} == {}


if __name__ == "__main__":
    shrink_searches(pytest.MonkeyPatch())
    model = Path(sys.argv[1])
    Path(sys.argv[2]).write_bytes(pickle.dumps(all_results(Study(model, telling_task(model)))))
