"""Whether numbers that were taken for token ids are this model's. Others give a result that only looks like one."""

from rasteer_core.engine import lazy
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import UNSTEERED
from rasteer_core.tasks.encoding import EncodedTask
from rasteer_core.tasks.rows import quote
from rasteer_core.tasks.task import ALL, Task

_ROWS = 16
# A few hundredths of a real vocabulary. An answer that is merely hard is among these, and an arbitrary token is not.
_LIKELIEST = 1000


def require_plausible_ids(task: Task, encoded: EncodedTask, runner: "lazy.runner.Runner") -> None:
    rows = encoded.sample(ALL, _ROWS)
    ids = [[answer[0] for answer in row.right] for row in rows]
    requests = [(row.prompt, UNSTEERED) for row in rows]
    ranks = lazy.forward.read_logits(runner, requests, lambda row, logits: (logits > logits[ids[row]].max()).sum())
    unlikely = [row for row, rank in zip(rows, ranks, strict=True) if rank >= _LIKELIEST]
    if 2 * len(unlikely) > len(rows):
        example = task.examples[unlikely[0].example]
        column = task.columns["answer_id"]
        raise RasteerError(
            f"{task.name}: {quote(column)} does not seem to hold this model's token ids. In {len(unlikely)} of "
            f"{len(rows)} rows tried, that token is not among its {_LIKELIEST:,} likeliest: in {example.place}, "
            f"{unlikely[0].right[0][0]} is {quote(example.answer)} after {quote(example.prompt[-40:])}. If the numbers "
            f"are the text to write, give --columns answer={column}. "
            f"If they are ids after all, give answer_id={column}."
        )
