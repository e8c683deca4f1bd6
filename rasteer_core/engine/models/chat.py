"""A conversation as a chat template writes it: the same on any day, and with no thought left open."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import jinja2

from rasteer_core.errors import RasteerError

# What a template gets when it asks for today's date. Results record it.
CHAT_DATE = date(2025, 10, 15)
_DATE_FIELDS = {f"%{letter}": CHAT_DATE.strftime(f"%{letter}") for letter in "aAbBcdDeFHIjmMpSTUwWxXyYzZ"}
# transformers passes only plain data to a template, so its clock is shadowed by a macro.
_PINNED_CLOCK = (
    "{% macro strftime_now(form) %}{% set now = namespace(text=form.replace('%-', '%')) %}"
    "{% for code, text in date_fields.items() %}{% set now.text = now.text.replace(code, text) %}{% endfor %}"
    "{{ now.text }}{% endmacro %}\n"
)
_OPEN_THOUGHT = re.compile(r"([<\[])([\w:]*(?:think|thought|reason)\w*[>\]])\s*\Z", re.IGNORECASE)


def render_chat(tokenizer: Any, messages: Sequence[tuple[str, str]]) -> str:
    """Up to where the reply starts, or goes on if the last turn is the assistant's."""
    is_begun = messages[-1][0] == "assistant"
    try:
        text = tokenizer.apply_chat_template(
            [{"role": role, "content": words} for role, words in messages],
            chat_template=_PINNED_CLOCK + tokenizer.get_chat_template(),
            tokenize=False,
            add_generation_prompt=not is_begun,
            continue_final_message=is_begun,
            date_fields=_DATE_FIELDS,
            # A reasoning model would otherwise start its reply with thoughts, and not with the answer.
            enable_thinking=False,
        )
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise RasteerError(f"The model's chat template refuses these messages ({cause}).") from error
    # Some templates open a thought whatever they are told.
    thought = None if is_begun else _OPEN_THOUGHT.search(text)
    if thought and not messages[-1][1].rstrip().endswith(thought[0].rstrip()):
        return f"{text.rstrip()}\n\n{thought[1]}/{thought[2]}\n\n"
    return text
