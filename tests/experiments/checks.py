"""What holds of every finding that was made with `small_grids`."""

import numpy as np
import plotly.graph_objects as go


def assert_sound(found):
    table = found.table
    assert table["series"].nunique() > 1
    # Wilson's bounds are the two shares from which the measured one is 1.96 standard errors away.
    for bound in (table["low"], table["high"]):
        np.testing.assert_allclose(
            (table["accuracy"] - bound) ** 2, 1.96**2 * bound * (1 - bound) / table["n"], atol=1e-4
        )
    assert (table["low"] < table["high"]).all()
    # A false alarm is counted for each wrong answer, and a prompt has several.
    assert table["n"].max() <= 16 * 3 or found.provenance["settings"]["name"] == "verdicts"
    assert found.notes[0].startswith("Quick setting")
    assert all(go.Figure(chart().figure.to_dict()).data for chart in found.charts().values())
    assert not any(mark in found.methods for mark in ("{", " = ", "  ", "Quick", found.provenance["task_fingerprint"]))
    assert f"{table['n'].max()} held-out cases" in found.methods
