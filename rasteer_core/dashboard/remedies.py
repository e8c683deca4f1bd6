"""Errors and notes name their remedies as command-line flags. A page names its own control instead."""

import re

from rasteer_core.tasks.titles import task_title

_SPACE_BOX = "“Put a space before the answers”"
_PRECISION = "under Advanced in the sidebar"
_BASE = f"“Its base”, {_PRECISION}"
# Whole phrases, so that a flag in a user's own text is left alone.
_ON_A_PAGE = {
    r"use --add-space, or the checkbox in the dashboard": f"upload the file with {_SPACE_BOX} ticked",
    r"leave out --add-space": f"upload it without {_SPACE_BOX}",
    r"--add-space(?= (left the answer|changed nothing|adds none))": _SPACE_BOX,
    r" with --columns subtask=": " by setting Sub-task to (none)",
    r", or give --columns answer=answer": "",
    r"Try --template and --shots": "Try a template and a few solved examples, when you upload it",
    r"Say which is which, as in --columns .*? \(in Python, columns=\)": "Choose each column in its box",
    r"give --columns answer=.*\. If they are ids after all, give answer_id=.*": (
        "choose that column as the Answer. If they are ids after all, tick the box above."
    ),
    r", with --plan\. To have its rows split for you, give --columns split=": (
        ". To have its rows split for you, upload it with Split set to (none)."
    ),
    r"which --chat and a messages column need": "which a task in chat form needs",
    r"give plain prompts without --chat": "give plain prompts with the chat template turned off",
    r"Use --dtype float32 --device cpu": f"Start the dashboard on the CPU and choose float32 {_PRECISION}",
    r"a smaller --dtype": f"a lower precision ({_PRECISION})",
    r"--dtype overrides that": f"Precision, {_PRECISION}, overrides that",
    r"--dtype int8(?= or )": f"the precision int8 ({_PRECISION})",
    r"Use --device cpu": "Start the dashboard on the CPU",
    r"--device cpu(?= or )": "starting the dashboard on the CPU",
    r"Name its base, unquantized, with --base MODEL\.": f"Name its base, unquantized, in {_BASE}.",
    r"Leave out --base\.": "Leave “Its base” empty.",
    r"--base names another\.": f"{_BASE}, names another.",
    r" `rasteer warm [^`]*` (fetches them|gets it)\.": " Whoever runs the dashboard can download the model.",
    r", which `rasteer warm` prepared": "",
}
_TASKS_TO_TRY = re.compile(r"(?<=Try the task )[\w -]+(?=, which GPT-2 follows)")


def with_page_remedies(message: str) -> str:
    if "--" in message or "`rasteer" in message:
        for phrase, replacement in _ON_A_PAGE.items():
            message = re.sub(phrase, replacement, message)
    return _TASKS_TO_TRY.sub(
        lambda names: " or ".join(f"“{task_title(name)}”" for name in names[0].split(" or ")), message
    )
