"""A task's first rows, as a person should see them."""

from collections.abc import Sequence

import pandas as pd

from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.method.row import Row
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import token_label

_MOST_ANSWERS = 4


def answers_label(answers: Sequence[str]) -> str:
    more = f" and {len(answers) - _MOST_ANSWERS} more" if len(answers) > _MOST_ANSWERS else ""
    return ", ".join(map(token_label, answers[:_MOST_ANSWERS])) + more


def first_rows(task: Task, count: int) -> pd.DataFrame:
    """Only the columns that the task uses."""
    table = pd.DataFrame(
        {
            "prompt": row.prompt,
            "answer": answers_label(row.right),
            "wrong": answers_label(row.wrong),
            "counterfactual": row.counterfactual[0] if row.counterfactual else "",
            "subtask": row.subtask,
            "split": row.split,
        }
        | {f"{name} (factor)": level for name, level in row.factors}
        for row in task.examples[:count]
    )
    return table.loc[:, (table != "").any()]


def rows_as_given(rows: Sequence[Row], tokenizer: Tokenizer) -> list[dict[str, list[list[str]]]]:
    """For each row, by heading: the tokens of its prompt, of each of its first answers, and of its counterfactual."""
    return [
        {
            heading: [tokenizer.texts(tokens) for tokens in texts[:_MOST_ANSWERS]]
            for heading, texts in (
                ("Prompt", [row.prompt]),
                ("Answer", row.right),
                ("Wrong", row.wrong),
                ("Counterfactual", [row.counterfactual] if row.counterfactual else []),
            )
        }
        for row in rows
    ]
