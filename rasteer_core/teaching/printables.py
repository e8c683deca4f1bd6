"""The lesson on paper: a worksheet with no results in it, and the teacher's key. Each is one HTML file."""

from typing import Any

from plotly.offline import get_plotlyjs

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.drawing.publishing import standalone
from rasteer_core.teaching.challenges import CHALLENGES
from rasteer_core.teaching.glossary import GISTS
from rasteer_core.teaching.lesson import CONCLUSION_MINUTES, LESSON, SHORT_LESSON, Lesson
from rasteer_core.teaching.lesson.evidence import model_title, opening_question
from rasteer_core.teaching.lesson.step import Figure
from rasteer_core.text.documents import render
from rasteer_core.text.labels import listed

# In pixels. Plotly does not redraw for the printer, so a figure is drawn at a width that fits the paper.
_FIGURE_WIDTH = 600


def _shared(setup: Setup, lesson: Lesson) -> dict[str, Any]:
    steps = list(zip(LESSON, lesson.steps, strict=True))
    return {"model": model_title(setup), "question": opening_question(setup), "steps": steps, "challenges": CHALLENGES}


def worksheet(setup: Setup, lesson: Lesson) -> str:
    return render("worksheet", **_shared(setup, lesson), glossary=GISTS)


def answer_key(setup: Setup, lesson: Lesson) -> str:
    provenance = setup.provenance("lesson", {})

    def draw(figure: Figure) -> str:
        drawn = standalone(figure.chart(), figure.provenance or provenance).update_layout(width=_FIGURE_WIDTH)
        return drawn.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False})

    return render(
        "answer-key",
        **_shared(setup, lesson),
        conclusion=lesson.conclusion,
        conclusion_minutes=CONCLUSION_MINUTES,
        short=listed([*map(str, SHORT_LESSON)]),
        draw=draw,
        plotly=get_plotlyjs(),
    )
