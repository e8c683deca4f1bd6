"""Share the rows of a task file among train, dev and test."""

import hashlib

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.rows import Row, quote
from rasteer_core.tasks.task import SPLITS

# The share of dev, and of test.
_HELD_OUT = 0.23


def assign_splits(rows: list[Row], name: str, seed: int, notes: list[str]) -> dict[str, str]:
    """The split of each prompt."""
    splits = {row.prompt: row.split or "train" for row in rows}
    given = {row.split for row in rows}
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.subtask, []).append(row)
    for subtask, group in groups.items():
        # Ordering by hash makes the split independent of row order and of Python's version.
        pool = [row.prompt for row in group if splits[row.prompt] == "train"]
        pool.sort(key=lambda prompt: hashlib.sha256(f"{seed} {prompt}".encode()).digest())
        what = f"{name}, {group[0].place}: the sub-task {quote(subtask)}" if len(groups) > 1 else name
        if given == {""}:
            if len(pool) < len(SPLITS):
                raise RasteerError(
                    f"{what} needs at least 3 different prompts, one each for train, dev and test, "
                    f"but has {len(pool)}. Add rows."
                )
            size = max(1, round(len(pool) * _HELD_OUT))
            splits |= dict.fromkeys(pool[:size], "dev") | dict.fromkeys(pool[size : 2 * size], "test")
        elif given == {"train", "test"} and len(pool) > 1:
            size = max(1, round(len(pool) * _HELD_OUT / (1 - _HELD_OUT)))
            splits |= dict.fromkeys(pool[:size], "dev")
        present = {splits[row.prompt] for row in group}
        if missing := [split for split in SPLITS if split not in present]:
            raise RasteerError(
                f"{what} has no {' or '.join(missing)} rows. "
                "Add some, or remove the split column to have the rows split for you."
            )
    if given == {"train", "test"}:
        moved = list(splits.values()).count("dev")
        notes.append(f"The file has no dev rows, so {moved:,} of its train rows became dev, chosen by seed.")
    return splits
