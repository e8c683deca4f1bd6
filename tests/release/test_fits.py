"""The first release fitted in another way. What it stored stands in only where the weights are not at hand."""

from dataclasses import asdict

import pandas as pd
import pytest

from rasteer_core import RasteerError, Scoring, Study
from rasteer_core.analyses.common.migrations import OUTDATED
from rasteer_core.analyses.steer.search import QUICK
from rasteer_core.experiments.finding import Finding
from rasteer_core.study import setup_of
from tests.release import surface
from tests.release.conftest import FIRST, only

pytestmark = only(FIRST)


def test_a_released_fit_is_shown_as_outdated_until_the_weights_are_there(stored, seen, request):
    study = Study(surface.MODEL, "task.csv")
    old = study.fit(steps=2, max_heads=3)
    assert old.scales == seen["results"]["fit"]["scales"]
    assert "no limit on its cost. An earlier release" in repr(old)
    assert not old.reached
    assert len(old.charts()["scales"]().data) == 12
    assert [line.name for line in old.plot("curve").data] == ["Dev mean"]
    with pytest.raises(RasteerError, match=surface.MODEL):
        study.fit(steps=2, max_heads=3, max_cost=0.01)
    request.getfixturevalue("weights")
    fresh = study.fit(steps=2, max_heads=3)
    assert "outdated" not in fresh.provenance
    assert max(fresh.cost.values()) <= 0.05


@pytest.mark.parametrize("name", ["few-heads", "fitted-transfer"])
def test_a_finding_under_the_releases_recipe_opens_as_outdated(stored, name):
    """The fixtures hold neither finding, so one is stored here under the settings that the release gave it."""
    recipe = {"steps": 120, "max_heads": None, "prompts_per_step": 20}
    recipe |= {"learning_rate": 0.04, "sparsity": 0.005, "faithfulness": 3.0}
    plan = "12 heads (no limit)" if name == "few-heads" else "fitted on mixed"
    rows = [(series, template) for series in ("unsteered", plan) for template in ("parentheses", "arguments", "code")]
    table = pd.DataFrame(rows, columns=["series", "template"]).assign(subtask="a", accuracy=0.5, low=0.3, high=0.7)
    study, old = Study(surface.MODEL, "task.csv"), Finding(table, sentence="As it was.")
    settings = {"recipe": recipe, "head_budgets": [None, 30, 20, 10]}
    settings |= {"name": name, "effort": asdict(QUICK), "scoring": asdict(Scoring()), "plan": None}
    setup = setup_of(study)
    setup.store.put(setup.key("experiment", settings), old)
    setup.store.forget()
    found = study.experiment(name, quick=True)
    assert found.table[list(table)].equals(table)
    assert (found.answer, found.provenance["outdated"]) == ("cannot tell", OUTDATED)
