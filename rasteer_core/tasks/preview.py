"""A task's first rows, as a person should see them."""

from collections.abc import Sequence

import pandas as pd

from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.tasks.task import Example, Task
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


def tokens_of(row: Example, tokenizer: Tokenizer, bos: bool) -> dict[str, list[list[str]]]:
    """By heading, the tokens of each text: the row's prompt, its first answers and its counterfactual."""
    texts = {
        "Prompt": [tokenizer.encode(row.prompt, bos=bos)],
        "Answer": [tokenizer.answer(row.prompt, text)[0] for text in row.right[:_MOST_ANSWERS]],
        "Wrong": [tokenizer.answer(row.prompt, text)[0] for text in row.wrong[:_MOST_ANSWERS]],
        "Counterfactual": [tokenizer.encode(row.counterfactual[0], bos=bos)] if row.counterfactual else [],
    }
    return {heading: list(map(tokenizer.texts, each)) for heading, each in texts.items() if each}
