"""The lesson on paper, and its answer key for one model."""

from rasteer_core.documents import page, tag
from rasteer_core.progress import steps
from rasteer_core.teaching.lesson import LESSON, Step
from rasteer_core.workbench import Workbench


def whole_lesson(bench: Workbench) -> dict[str, Step]:
    return {title: LESSON[title](bench) for title in steps("Working through the lesson", list(LESSON))}


def worksheet(model: str, lesson: dict[str, Step]) -> str:
    body = [tag("p", f"Model: {model}. Tick your prediction, check it on the Learn page, and note what you saw.")]
    for number, (title, step) in enumerate(lesson.items(), 1):
        prompt = tag("pre", step.prompt) if step.prompt else ""
        choices = "".join(tag("li", option) for option in step.options)
        body.append(
            f"<div class=whole>{tag('h3', f'{number}. {title}')}{tag('p', step.idea)}{prompt}"
            f"{tag('p', step.question, 'lead')}<ul class=choices>{choices}</ul><div class=line></div></div>"
        )
    return page("Why does the model close the wrong number of parentheses?", body)


def answer_key(model: str, lesson: dict[str, Step]) -> str:
    body = [
        f"<div class=whole>{tag('h3', f'{number}. {title}')}{tag('p', step.question)}"
        f"{tag('p', step.answer, 'lead')}{tag('p', step.result)}</div>"
        for number, (title, step) in enumerate(lesson.items(), 1)
    ]
    return page(f"Answer key for {model}", body)
