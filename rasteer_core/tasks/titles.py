"""What a page calls the built-in tasks and their sub-tasks. Links, commands and stored results use the short names."""

import re

_TRANSFER = "Parentheses in a form that no plan was chosen on:"
# By name: a title, and what the model has to do.
_ABOUT = {
    "parentheses": ("Closing parentheses", "Close every open parenthesis at once. In 3-paren, three are open."),
    "deep-parentheses": ("Deep parentheses", "Close five to eight parentheses at once. In 5-paren, five are open."),
    "counting": ("Counting brackets", "Close the open parentheses, among others that are closed already."),
    "decoys": ("Decoy brackets", "Close the open parentheses, and not those in a string or a comment."),
    "distance": ("Distant brackets", "Close the open parentheses after up to 32 arguments."),
    "code": ("Parentheses in real code", "Close the parentheses in lines from Python's own library."),
    "mixed": ("Parentheses, mixed", "Close the parentheses in the paper's prompts, in varied ones and in real code."),
    "ioi": (
        "Who receives it (names)",
        "Indirect object identification: after “Anna and Ben left, Ben gave a key to”, prefer Anna. The sub-tasks say "
        "whether that name came first or second.",
    ),
    "greater-than": ("A later year", "After “The war lasted from the year 1732 to the year 17”, prefer a later year."),
    "verb-choice": ("Singular or plural verb", "After “The pilot near the farmers”, prefer “is” to “are”."),
    "add": ("Addition", "Continue “12 + 3 =”."),
    "subtract": ("Subtraction", "Continue “12 - 3 =”."),
    "multiply": ("Multiplication", "Continue “12 * 3 =”."),
    "divide": ("Division", "Continue “12 / 3 =”."),
    "agreement": ("Is or are (example file)", "Continue “The key to the cabinets” with the verb that agrees."),
    "past-tense": ("Past tense (example file)", "Continue “Today I agree. Yesterday I”."),
    "other-names": ("Parentheses, other names", f"{_TRANSFER} other functions are called."),
    "arguments": ("Parentheses, arguments", f"{_TRANSFER} each call has an earlier argument."),
    "no-comment": ("Parentheses, no comment", f"{_TRANSFER} the comment above the code is left out."),
    "several-lines": ("Parentheses, several lines", f"{_TRANSFER} the call runs over several lines."),
}
_SUBTASKS = {"ioi": {"ABBA": "answer named first", "BABA": "answer named second"}}


def task_title(name: str) -> str:
    return _ABOUT[name][0] if name in _ABOUT else name


def task_summary(name: str) -> str:
    """It is empty for a user's own task."""
    return _ABOUT[name][1] if name in _ABOUT else ""


def has_coded_subtasks(task: str) -> bool:
    return task in _SUBTASKS


def spell_subtasks(text: str, task: str) -> str:
    """The text with the meaning before each coded sub-task. The code stays, since downloads have it."""
    for code, meaning in _SUBTASKS.get(task, {}).items():
        # After one of these marks it is a token, or has been spelled already.
        text = re.sub(rf"(?<![«␣(])\b{code}\b", f"{meaning} ({code})", text)
    return text
