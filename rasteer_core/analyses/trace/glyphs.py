"""What a drawing is made of: strokes and lettering, in pixels, which both SVG and Plotly can show."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rasteer_core.text.documents import render

# A letter's width as a share of the font's size.
MONOSPACE = 0.6
_PROPORTIONAL = 0.48


class Stroke(NamedTuple):
    """A colour of None is the page's ink."""

    path: str
    colour: str | None = None
    width: float = 0
    fill: str = "none"
    is_dashed: bool = False


class Lettering(NamedTuple):
    x: float
    y: float
    text: str
    size: float = 13
    anchor: str = "middle"
    is_code: bool = False
    is_bold: bool = False

    @property
    def half_width(self) -> float:
        return (MONOSPACE if self.is_bold else _PROPORTIONAL) * self.size * len(self.text) / 2


@dataclass(frozen=True)
class Glyph:
    """One thing in a drawing. Its data tell a page's script what it is."""

    strokes: list[Stroke]
    letterings: list[Lettering]
    title: str = ""
    data: dict[str, object] = field(default_factory=dict)
    is_shown: bool = True


class Drawing(NamedTuple):
    width: float
    height: float
    glyphs: list[Glyph]

    @property
    def svg(self) -> str:
        """It needs no script and no style. On a page, --ink and --paper give it the theme's colours."""
        return render("arcs", drawing=self)


def box(x: float, top: float, width: float, height: float) -> str:
    """With round corners, in the few commands that Plotly's paths know."""
    left = x - width / 2
    right = x + width / 2
    bottom = top + height
    return (
        f"M{left + 5:.1f},{top} L{right - 5:.1f},{top} Q{right:.1f},{top} {right:.1f},{top + 5} "
        f"L{right:.1f},{bottom - 5} Q{right:.1f},{bottom} {right - 5:.1f},{bottom} L{left + 5:.1f},{bottom} "
        f"Q{left:.1f},{bottom} {left:.1f},{bottom - 5} L{left:.1f},{top + 5} Q{left:.1f},{top} {left + 5:.1f},{top} Z"
    )


def line(left: float, right: float, y: float) -> str:
    return f"M{left:.1f},{y:.1f} L{right:.1f},{y:.1f}"


def cross(x: float, y: float, reach: float) -> str:
    return " ".join(f"M{x - reach:.1f},{y - up:.1f} L{x + reach:.1f},{y + up:.1f}" for up in (reach, -reach))


def arrow(x: float, y: float, reach: float) -> str:
    return f"M{x - reach:.1f},{y - reach:.1f} L{x + reach:.1f},{y:.1f} L{x - reach:.1f},{y + reach:.1f} Z"
