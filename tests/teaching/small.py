"""The lesson on a few prompts."""

from dataclasses import replace

from rasteer_core.tasks import registry
from tests.tiny import small_task


def shrink_the_lesson(monkeypatch):
    """Every built-in task becomes the small one, and a board has two scales."""
    task = small_task(8)
    tasks = {name: replace(task, name=name) for name in registry.BUILT_IN}
    monkeypatch.setattr(registry, "_built_in", lambda name, seed: tasks[name])
    monkeypatch.setattr("rasteer_core.analyses.explain.board.BOARD_SCALES", (1.5, 2.0))
