"""The text that a model is given, where that takes its tokenizer: chat turns, and answers given as token ids.

A task is read and fingerprinted without a tokenizer, so that cached results open without one. `as_text` is applied
just before encoding.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.rows import quote, some_rows
from rasteer_core.tasks.task import TOKEN_ID, Example, Task
from rasteer_core.text.labels import listed

_TOKEN_ID = re.compile(TOKEN_ID.format(r"(\d+)"))
_SHOWN_IDS = 4


def as_text(task: Task, tokenizer: Tokenizer, model: str) -> Task:
    """The same rows in the same order, as plain text. Each is still found by its earlier prompt, in `rows_of`."""
    if not task.needs_tokenizer:
        return task
    if task.chat and not tokenizer.has_chat_template:
        raise RasteerError(
            f"{model} has no chat template, which --chat and a messages column need. "
            "Choose its instruction-tuned version, or give plain prompts without --chat."
        )
    rows = []
    for row in task.examples:
        try:
            rows.append(_row_as_text(task, row, tokenizer))
        except RasteerError as error:
            raise RasteerError(f"In the task {task.name}, {row.place or quote(row.prompt)}: {error}") from error
    return replace(task, examples=tuple(rows), notes=(*task.notes, *_notes(task, rows, tokenizer)))


def id_texts(task: Task, tokenizer: Tokenizer) -> dict[str, str]:
    """The text of each token id that the task gives as an answer."""
    ids = dict.fromkeys(token for row in task.examples for token in _TOKEN_ID.findall("".join(row.offered)))
    return {token: tokenizer.text_of(int(token)) for token in ids}


def with_id_texts(row: Example, texts: Mapping[str, str]) -> Example:
    """The row as a person should read it. `texts` is from `id_texts`."""

    def decoded(text: str) -> str:
        return _TOKEN_ID.sub(lambda match: texts.get(match[1], match[0]), text)

    return replace(row.with_answers(decoded), prompt=decoded(row.prompt))


def typed_prompt(text_task: Task, tokenizer: Tokenizer, prompt: str) -> str:
    """What the model is given for a prompt that a user typed. `text_task` is from `as_text`."""
    if not text_task.needs_tokenizer:
        return prompt
    if prompt in text_task.by_prompt:
        return text_task.by_prompt[prompt].prompt
    return tokenizer.chat([("user", prompt)]) if text_task.chat and prompt else prompt


def _row_as_text(task: Task, row: Example, tokenizer: Tokenizer) -> Example:
    def decoded(text: str) -> str:
        return _TOKEN_ID.sub(lambda match: tokenizer.text_of(int(match[1])), text) if task.has_token_ids else text

    def prompt_for(last_words: str | None) -> str:
        if not task.chat:
            return decoded(last_words or row.prompt)
        return tokenizer.chat([(role, decoded(text)) for role, text in row.conversation(last_words)])

    prompt = prompt_for(None)

    def answer_for(text: str) -> str:
        token = _TOKEN_ID.fullmatch(text) if task.has_token_ids else None
        if token and tokenizer.answer(prompt, decoded(text))[0] != (int(token[1]),):
            raise RasteerError(
                f"The token {token[1]} is {quote(decoded(text))}, which this tokenizer writes with other tokens "
                "here. Give the answer as text."
            )
        starts_reply = task.chat and not token and row.conversation()[-1][0] == "user"
        return tokenizer.reply_gap + (text.lstrip(" ") or text) if starts_reply else decoded(text)

    counterfactual = row.counterfactual and (prompt_for(row.counterfactual[0]), row.counterfactual[1])
    own_texts = (row.prompt, *row.own_texts)
    return replace(row.with_answers(answer_for), prompt=prompt, counterfactual=counterfactual, own_texts=own_texts)


def _notes(task: Task, rows: list[Example], tokenizer: Tokenizer) -> list[str]:
    notes = []
    if task.has_token_ids:
        shown = [f"{token} is {quote(text)}" for token, text in list(id_texts(task, tokenizer).items())[:_SHOWN_IDS]]
        notes.append(
            f"In this model's tokenizer, {listed(shown)}. If those are not the answers, the ids are another model's."
        )
    pairs = zip(rows, task.examples, strict=True)
    trimmed = [row for row, before in pairs if before.answer[0] == " " and row.answer[0] != " "]
    if trimmed:
        notes.append(f"A reply starts with no space, so the answer's was dropped in {some_rows(trimmed)}.")
    return notes
