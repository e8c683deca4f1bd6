"""The list that the tests of every analysis go by."""

import inspect

import numpy as np
import pandas as pd

from benchmarks.every_analysis import ANALYSES, LEFT_OUT, contents_of, differences, numbers_of
from rasteer_core import Study


def test_every_method_of_study_is_listed():
    methods = {name for name, _ in inspect.getmembers(Study, inspect.isfunction) if not name.startswith("_")}
    listed = {name.split()[0] for name in ANALYSES}
    assert methods - set(LEFT_OUT) == listed, "give it a line in benchmarks/every_analysis.py"


def test_any_change_to_a_result_is_a_difference():
    def result(value=0.5, word="a", rows=("x", "y"), **more):
        table = pd.DataFrame({"name": rows, "value": [{"x": 1000.0, "y": np.nan}[row] for row in rows]})
        return contents_of({"deep": [{"value": value}], "word": word, "table": table, **more})

    assert not differences(result(0.5001, rows=("y", "x"), provenance={"model": "other"}), result(), 1e-3)
    for changed in (result(0.51), result(np.nan), result(np.inf), result(None)):
        assert differences(changed, result(), 1e-3) == [".deep[0].value"]
    assert differences(result(word="b"), result(), 1e-3) == [".word"]
    assert differences(result(rows=("x",)), result(), 1e-3) == [".table.name[1]", ".table.value"]
    assert list(numbers_of({"word": "a", "count": 2})) == [".count"]
