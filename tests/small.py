"""Smaller tasks, texts and grids, for tests of how results are passed around and not of what they come to."""

from collections import Counter
from dataclasses import replace
from functools import cache

from rasteer_core.analyses.explain import board, line
from rasteer_core.analyses.fit import choosing, cost, rivals, search
from rasteer_core.analyses.fit.passes import output_layer, outputs
from rasteer_core.analyses.inspect import examples
from rasteer_core.analyses.probe.passes import probing
from rasteer_core.analyses.steer import controls
from rasteer_core.tasks import registry
from rasteer_core.teaching import warming

# Of dev and of test, shared among the sub-tasks.
_HELD_OUT = 48


def with_few_held_out(name, seed):
    task = registry.BUILT_IN[name](seed)
    seen = Counter()
    kept = []
    for row in task.examples:
        seen[row.split, row.subtask] += 1
        if row.split == "train" or seen[row.split, row.subtask] <= _HELD_OUT // len(task.subtasks):
            kept.append(row)
    return task if task.quota else replace(task, examples=tuple(kept))


_cached = cache(with_few_held_out)


def shrink_tasks(patch):
    """Dev and test are cut short. The training rows stay, and with them every ranking."""
    patch.setattr(registry, "_built_in", _cached)


def shrink_lines(patch):
    """A random model never ends its statement, and would take a forward for each token that it is allowed."""
    patch.setattr(line, "LINE_TOKENS", 3)


def shrink_searches(patch):
    """Less general text, fewer rounds of a fit, and fewer settings for the probes, the biases and the read-out."""
    shrink_lines(patch)
    patch.setattr(probing, "RIDGES", (1.0, 0.1))
    patch.setattr(controls, "WINDOW_TOKENS", 40)
    patch.setattr(choosing, "_TRAIN_WINDOWS", 3)
    patch.setattr(search, "_TRAIN_WINDOWS", 8)
    patch.setattr(search, "_ROUNDS", 4)
    patch.setattr(search, "_MORE_ROUNDS", 1)
    patch.setattr(cost, "_DEV_WINDOWS", 2)
    patch.setattr(rivals, "_PLACES", 24)
    patch.setattr(rivals, "_WINDOWS_SEARCHED", 20)
    patch.setattr(examples, "PASSAGES", 6)
    patch.setattr(outputs, "BIAS_SETTINGS", output_layer.BIAS_SETTINGS[::5])
    patch.setattr(outputs, "READOUT_SETTINGS", output_layer.READOUT_SETTINGS[::3])


def shrink_as_served(patch):
    """A browser test and its server share a cache, so they must agree."""
    shrink_tasks(patch)
    shrink_searches(patch)


def shrink_warming(patch, circuit_tasks=()):
    patch.setattr(warming, "GRID_TOP_KS", (2, 5))
    patch.setattr(warming, "GRID_SCALES", (1.5,))
    patch.setattr(warming, "CIRCUIT_TASKS", circuit_tasks)
    patch.setattr(board, "BOARD_SCALES", (1.5, 2.0))
