"""The ladders and boards that earlier releases stored, in shapes of their own."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

from rasteer_core.analyses.common.migrations import Settings, settings_by_release
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.intervention import Intervention
from rasteer_core.method.verdict import LADDER

T = TypeVar("T")


def released_ladder(
    setup: Setup, asked: Settings, active: Intervention, order: Sequence[str], kind: Callable[..., T]
) -> T | None:
    """A ladder whose rungs took the ranking's top heads, reliable or not."""
    plans = [active.multiplied(order[:k], scale).scales for k, scale in LADDER]
    forms = settings_by_release(setup.task, setup.weights.dtype, "interventions", asked | {"plans": plans})
    return setup.stored_earlier("interventions", forms[1:], kind)


def released_board(setup: Setup, settings: Settings, width: int) -> dict[float, list[Any]]:
    """By scale, points that have the margin alone, at only some values of k."""
    old = setup.stored_earlier("margin-map", [settings], SimpleNamespace)
    if old is None:
        return {}
    rows = (dict(zip(old.top_ks, margins, strict=True)) for margins in old.margins.tolist())
    return {
        scale: [(row[k], None, row[k] > 0, None) if k in row else None for k in range(width)]
        for scale, row in zip(old.scales, rows, strict=True)
    }
