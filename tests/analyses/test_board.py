"""Every point of the board is the forward of its own plan."""

from pathlib import Path

import pytest

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.board import Grid, board_row, point_of, stored_rows, strength_row
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.steer.evaluation import opening_example
from rasteer_core.intervention import Intervention
from rasteer_core.plan import Plan
from rasteer_core.study import Study, setup_of
from tests.tiny import PROMPT

RELEASE = Path(__file__).parents[1] / "release" / "f7c66a1"


def test_a_row_equals_single_forwards(study, setup):
    grid = Grid(Ask(PROMPT), study.scan().rank().of_kind("both"), {"L1N7": 0.5})
    row = board_row(setup, grid, 1.35).compute().points
    assert len({point[0] for point in row}) > 50
    for k in (0, 1, 17, 60):
        plan = Plan(setup.name, {**study.scan().rank().top(k, 1.35, "both").scales, "L1N7": 0.5})
        alone = point_of(predict(setup, grid.ask, Intervention(plan.changes)).compute())
        assert row[k][1:3] == alone[1:3]
        assert [row[k][0], *row[k][3]] == pytest.approx([alone.margin, *alone.shares], abs=1.1e-3)


@pytest.mark.parametrize("remedy", ["biases", "readout"])
def test_each_strength_equals_a_single_forward_and_leaves_the_rest_of_the_plan_alone(setup, remedy):
    def plan(biases=1.0, readout=1.0):
        rows = {"))": [readout * (place % 3 - 1) for place in range(32)]}
        return Plan(setup.name, {"L0H1": 2}, biases={"))": biases}, readout=rows).intervention

    ask = Ask(PROMPT, "))")
    margins = [point[0] for point in strength_row(setup, ask, plan(), remedy).compute().points]
    alone = [predict(setup, ask, plan(**{remedy: share})).compute().margin for share in (0, 0.35, 1)]
    assert len(set(margins)) == 21
    assert [margins[0], margins[7], margins[20]] == pytest.approx(alone, abs=1e-3)


def test_a_released_map_of_margins_is_drawn_where_there_are_no_weights(rasteer):
    rasteer("cache", "import", RELEASE / "bundle.zip")
    setup = setup_of(study := Study("someone/released", RELEASE / "inputs" / "task.csv"))
    grid = Grid(Ask(opening_example(setup).compute().prompt), study.scan().rank().of_kind("heads"))
    rows = stored_rows(setup, grid, [1.5])
    steered = predict(setup, grid.ask, grid.intervention(5, 1.5)).compute()
    assert (rows[1.5].points[5][0], rows[1.5].points[4]) == (pytest.approx(steered.margin, abs=1e-4), None)
