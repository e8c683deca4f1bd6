"""Find a task by its name or its file."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.errors import RasteerError, require_count, require_type
from rasteer_core.tasks.arithmetic import OPERATIONS, arithmetic_task
from rasteer_core.tasks.breaking import decoys_task, distance_task
from rasteer_core.tasks.code import code_task, mixed_task
from rasteer_core.tasks.contrasts import greater_than_task, ioi_task, verb_choice_task
from rasteer_core.tasks.counting import counting_task
from rasteer_core.tasks.files import task_from
from rasteer_core.tasks.parentheses import UNSEEN_TEMPLATES, deep_task, parentheses_task, unseen_template_task
from rasteer_core.tasks.prompting import with_shots
from rasteer_core.tasks.records import python_table
from rasteer_core.tasks.tables import MAX_BYTES, MAX_ROWS, read_table
from rasteer_core.tasks.task import Task
from rasteer_core.text.reading import read_file
from rasteer_core.text.saving import user_path

DEFAULT_TASK = "parentheses"
EXAMPLES = Path(__file__).with_name("examples")


def _shipped(name: str, seed: int) -> Task:
    return replace(load_task(EXAMPLES / f"{name}.csv", seed), name=name, is_drawn=True, as_released=list)


BUILT_IN: dict[str, Callable[[int], Task]] = {
    DEFAULT_TASK: parentheses_task,
    "deep-parentheses": deep_task,
    "counting": counting_task,
    "decoys": decoys_task,
    "distance": distance_task,
    "code": code_task,
    "mixed": mixed_task,
    "ioi": ioi_task,
    "greater-than": greater_than_task,
    "verb-choice": verb_choice_task,
    **{name: partial(arithmetic_task, name) for name in OPERATIONS},
    **{name: partial(_shipped, name) for name in ("agreement", "past-tense")},
    **{name: partial(unseen_template_task, name) for name in UNSEEN_TEMPLATES},
}


@lru_cache(maxsize=32)
def _built_in(name: str, seed: int) -> Task:
    return BUILT_IN[name](seed)


def load_task(
    task: str | Path | pd.DataFrame | Iterable[Mapping[str, Any]],
    seed: int = 0,
    *,
    add_space: bool = False,
    columns: Mapping[str, str] | str | None = None,
    template: str | None = None,
    shots: int = 0,
    chat: bool = False,
    own_shots: bool = False,
) -> Task:
    for name, number in {"seed": seed, "shots": shots}.items():
        require_type(name, number, Integral, "a whole number")
    for name, flag in {"add_space": add_space, "own_shots": own_shots, "chat": chat}.items():
        require_type(name, flag, Integral | np.bool_, "True or False")
    require_type("template", template or "", str, "one text")
    require_count("The seed", seed, 0, 2**32 - 1)
    if isinstance(task, str) and task in BUILT_IN:
        if columns or template:
            raise RasteerError(f"{task} is built in, so it takes no columns or template. Give your file as the task.")
        built_in = _built_in(task, seed)
        return with_shots(replace(built_in, chat=True) if chat else built_in, shots, seed, own_shots)
    if isinstance(task, str | os.PathLike):
        if not os.path.exists(path := user_path(task)):
            raise RasteerError(f"{task} is neither a task nor a file. Give a file, or one of {', '.join(BUILT_IN)}.")
        table = read_table(read_file(path, MAX_BYTES), path.name)
    else:
        table = python_table(task, MAX_ROWS)
    return task_from(
        table,
        seed=seed,
        add_space=add_space,
        columns=columns,
        template=template,
        shots=shots,
        chat=chat,
        own_shots=own_shots,
    )
