"""Share the rows of a task file among train, dev and test."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.rows import quote, some_rows
from rasteer_core.tasks.sampling import seeded_order
from rasteer_core.tasks.task import SPLITS, Example

# The share of dev, and of test.
_HELD_OUT = 0.23
# More prompts than this are linked by a common baseline or a shuffled column, which can join a whole file.
_LARGEST_FAMILY = 8


def assign_splits(rows: list[Example], name: str, seed: int, notes: list[str]) -> dict[str, str]:
    """The split of each prompt. What is dealt is a family: the rows with one prompt, and their mirrors."""
    splits = {row.prompt: row.split or "train" for row in rows}
    given = {row.split for row in rows}
    if given == {"test"}:
        notes.append("Every row is test, so a plan can be evaluated on this file, but none can be chosen on it.")
        return splits
    mirrors = _families(rows)
    groups: dict[str, list[Example]] = defaultdict(list)
    for row in rows:
        groups[row.subtask].append(row)
    settled: set[str] = set()
    # Mirrors cross sub-tasks, so the smallest is dealt first, while it can still get its share.
    for subtask in sorted(groups, key=lambda subtask: (len(groups[subtask]) if mirrors else 0, subtask)):
        group = groups[subtask]
        families = {min(family): family for row in group for family in [mirrors.get(row.prompt, {row.prompt})]}
        pool = [first for first in families.keys() - settled if {splits[each] for each in families[first]} == {"train"}]
        pool.sort(key=partial(seeded_order, seed))
        settled |= families.keys()
        what = f"{name}, {group[0].place}: the sub-task {quote(subtask)}" if len(groups) > 1 else name
        dealt = []
        if given == {""}:
            if len(families) < len(SPLITS):
                raise RasteerError(
                    f"{what} needs at least 3 different prompts{' or mirrored pairs' if mirrors else ''}, one each for "
                    f"train, dev and test, but has {len(families)}. "
                    f"Add rows{', or leave the sub-tasks out with --columns subtask=' if len(groups) > 1 else ''}."
                )
            size = max(int(len(pool) >= len(SPLITS)), round(len(pool) * _HELD_OUT))
            dealt = ["dev"] * size + ["test"] * size
        elif given == {"train", "test"} and len(pool) > 1:
            dealt = ["dev"] * max(1, round(len(pool) * _HELD_OUT / (1 - _HELD_OUT)))
        for first, split in zip(pool, dealt, strict=False):
            splits |= dict.fromkeys(families[first], split)
        present = {splits[row.prompt] for row in group}
        if missing := [split for split in SPLITS if split not in present]:
            remedy = "Add some" if given == {""} else "Add some, or remove the split column to have the rows split"
            raise RasteerError(f"{what} has no {' or '.join(missing)} rows. {remedy}.")
    if given == {"train", "test"}:
        moved = list(splits.values()).count("dev")
        notes.append(f"The file has no dev rows, so {moved:,} of its train rows became dev, chosen by seed.")
    tested = (row for row in rows if row.counterfactual and splits[row.prompt] == "test")
    if seen := [row for row in tested if row.counterfactual and splits.get(row.counterfactual[0]) == "train"]:
        notes.append(f"A test row has a training prompt as its counterfactual in {some_rows(seen)}.")
    return splits


def _families(rows: list[Example]) -> dict[str, set[str]]:
    """For each prompt that is another's counterfactual, or has one among the prompts: all that are so linked."""
    prompts = {row.prompt for row in rows}
    links = {(row.prompt, row.counterfactual[0]) for row in rows if row.counterfactual}
    links = {(one, other) for one, other in links if other in prompts and other != one}
    linked = _connected(links)
    return _connected(link for link in links if len(linked[link[0]]) <= _LARGEST_FAMILY or link[::-1] in links)


def _connected(links: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    families: dict[str, set[str]] = {}
    for link in links:
        smaller, larger = sorted((families.setdefault(prompt, {prompt}) for prompt in link), key=len)
        if smaller is not larger:
            larger |= smaller
            families |= dict.fromkeys(smaller, larger)
    return families
