"""Routes as arcs over a row of tokens. It is laid out once, in pixels, for a page's SVG and for a paper's figure.

An arc's width is its effect, its colour is its sign, and its height is the layer at which it acts.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rasteer_core.analyses.trace.glyphs import MONOSPACE, Drawing, Glyph, Lettering, Stroke, arrow, box, cross, line
from rasteer_core.analyses.trace.scores import LATER, Route
from rasteer_core.drawing.style import AGAINST, FOR, UNSTEERED, sign_colour, translucent
from rasteer_core.text.folding import token_runs
from rasteer_core.text.labels import counted, token_label

WIDTH = 640
PHONE_WIDTH = 360
# The left edge of the tokens, the heights of the last layer and the first, and the top of the row of tokens.
_LEFT = 46
_TOP = 34
_BOTTOM = 208
_ROW = 232
_CHIP_HEIGHT = 36
_THICKEST = 17
_MOST_LETTERS = 9
_NUMBERED_ARCS = 4
# Where a cubic curve's handles lie, for it to follow a quarter of an ellipse.
_BEZIER = 0.55
_GREY = translucent(UNSTEERED, 0.2)


class Arc(NamedTuple):
    source: int
    destination: int
    score: float
    layer: float


class Scene(NamedTuple):
    tokens: Sequence[str]
    # By position, the counterfactual's tokens where they differ.
    changed: Mapping[int, str]
    brackets: Sequence[int]
    # The largest first, and the score that is drawn thickest.
    arcs: Sequence[Arc]
    reach: float
    # The heads that carry the largest, if they are few.
    heads: str
    layers: int
    expected: str
    rival: str
    # The model, and whether it is steered.
    subject: str
    blocks: Sequence[Route]


class Chip(NamedTuple):
    """One token, or a run that is folded away."""

    positions: list[int]
    text: str
    size: int
    width: float
    x: float = 0


def draw(scene: Scene, count: int, width: int) -> Drawing:
    """The arcs past `count` are there too but hidden, so that a slider only shows and hides, and nothing moves."""
    *chips, answer = _row(scene, width)
    # The word under a short answer is wider than its chip.
    right = max(width, answer.x + max(answer.width / 2, 26) + 2)
    chip_of = {position: chip for chip in chips for position in chip.positions}
    tokens = [_token(scene, chip) for chip in chips]
    said = [Lettering(answer.x, _ROW + _CHIP_HEIGHT + 13, "expected", 11), _chip_text(answer)]
    tokens.append(Glyph([Stroke(box(answer.x, _ROW, answer.width, _CHIP_HEIGHT), FOR, 2)], said))
    key = _key(scene, right)
    glyphs = [_layer_axis(scene.layers, right), *_arcs(scene, chip_of, count, right), *tokens, key]
    return Drawing(right, key.letterings[-1].y + 12, glyphs)


def _short(token: str) -> str:
    return token_label(token if len(token) <= _MOST_LETTERS else token[: _MOST_LETTERS - 1] + "…")


def _row(scene: Scene, width: int) -> list[Chip]:
    """The tokens that fit, and then the answer. The rest are folded, and the change's tokens get the spare room."""
    start = min(scene.changed)
    last = len(scene.tokens) - 1
    large = 21 if width >= WIDTH else 16

    def chip(positions: list[int], text: str, size: int) -> Chip:
        return Chip(positions, text, size, max(1.7 * size, MONOSPACE * size * (len(text) + 0.9)))

    def row(kept: set[int]) -> list[Chip]:
        chips = []
        for run in token_runs(last + 1, [position not in kept for position in range(last + 1)]):
            token = scene.tokens[run[0]]
            text = "start" if run == [0] and re.fullmatch("<.+>", token) else _short(token)
            size = large if run[0] >= start or run[0] in scene.brackets else 14
            chips.append(chip(run, text, size) if run[0] in kept else chip(run, "⋯", 13))
        return [*chips, chip([last + 1], _short(scene.expected), large)]

    def spare(chips: list[Chip]) -> float:
        return width - _LEFT - 2 - sum(chip.width + 3 for chip in chips)

    kept = {start, last, *scene.brackets, *(end for arc in scene.arcs[: width // 80] for end in arc[:2])}
    kept |= {block.source for block in scene.blocks if block.destination == LATER and block.source <= last}
    for position in range(last, -1, -1):
        # Before the change, the rest of its line is context, which must leave the arcs some room.
        is_context = position < start
        if spare(row(kept | {position})) < 0.1 * width * is_context or (is_context and "\n" in scene.tokens[position]):
            break
        kept.add(position)
    chips = row(kept)
    is_spaced = [start < chip.positions[0] <= last for chip in chips]
    gap = min(80, max(0, spare(chips)) / max(1, sum(is_spaced)))
    placed = []
    left = _LEFT + max(0, spare(chips) - gap * sum(is_spaced)) / 2
    for each, spaced in zip(chips, is_spaced, strict=True):
        left += 3 + gap * spaced
        placed.append(each._replace(x=left + each.width / 2))
        left += each.width
    return placed


def _chip_text(chip: Chip) -> Lettering:
    return Lettering(chip.x, _ROW + _CHIP_HEIGHT / 2, chip.text, chip.size, is_code=True, is_bold=chip.size > 14)


def _token(scene: Scene, chip: Chip) -> Glyph:
    position, *others = chip.positions
    if chip.text == "⋯" != scene.tokens[position]:
        text = "".join(scene.tokens[position : chip.positions[-1] + 1])
        return Glyph([], [_chip_text(chip)], f"{counted(1 + len(others), 'token')}: {text[-200:]}")
    outline = 2.5 if position in scene.changed else 1 if position in scene.brackets else 0
    strokes = [Stroke(box(chip.x, _ROW, chip.width, _CHIP_HEIGHT), None, outline, _GREY)]
    letterings = [_chip_text(chip), Lettering(chip.x, _ROW + _CHIP_HEIGHT + 13, str(position), 12)]
    if position in scene.changed:
        other = _short(scene.changed[position])
        size = min(18, chip.width / MONOSPACE / (len(other) + 0.5))
        strokes.append(Stroke(box(chip.x, _ROW + _CHIP_HEIGHT + 24, chip.width, 26), None, 1.2, is_dashed=True))
        letterings.append(Lettering(chip.x, _ROW + _CHIP_HEIGHT + 37, other, size, is_code=True, is_bold=True))
    if Route(position) in scene.blocks:
        strokes.append(Stroke(cross(chip.x, _ROW + _CHIP_HEIGHT / 2, 13), None, 2.5))
    data: dict[str, object] = {"bracket": position} if position in scene.brackets else {}
    return Glyph(strokes, letterings, f"Token {position}: {token_label(scene.tokens[position])}", data)


def _height_of(layer: float, layers: int) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * layer / max(1, layers - 1)


def _layer_axis(layers: int, right: float) -> Glyph:
    ticks = {layer: _height_of(layer, layers) for layer in (*range(0, layers - 2, -(-layers // 3)), layers - 1)}
    letterings = [Lettering(_LEFT - 8, y, str(layer), anchor="end") for layer, y in ticks.items()]
    letterings.append(Lettering(0, _TOP - 18, "Late layers", anchor="start", is_bold=True))
    letterings.append(Lettering(0, _BOTTOM + 16, "Early", anchor="start", is_bold=True))
    return Glyph(
        [Stroke(line(_LEFT - 3, right, y), translucent(UNSTEERED, 0.3), 1) for y in ticks.values()], letterings
    )


class Arch(NamedTuple):
    """Half an ellipse that stands on the row of tokens."""

    start: float
    end: float
    top: float

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    @property
    def path(self) -> str:
        start, end, top = self
        across = _BEZIER * (end - start) / 2
        shoulder = _ROW - _BEZIER * (_ROW - top)
        return (
            f"M{start:.1f},{_ROW - 2} C{start:.1f},{shoulder:.1f} {self.middle - across:.1f},{top:.1f} "
            f"{self.middle:.1f},{top:.1f} C{self.middle + across:.1f},{top:.1f} {end:.1f},{shoulder:.1f} "
            f"{end:.1f},{_ROW - 2}"
        )

    def crosses(self, label: Lettering) -> bool:
        angles = np.linspace(0, np.pi, 60)
        across = self.middle + (self.end - self.middle) * np.cos(angles) - label.x
        down = _ROW - (_ROW - self.top) * np.sin(angles) - label.y
        return bool(((abs(across) < label.half_width + 2) & (abs(down) < 9)).any())


def _arcs(scene: Scene, chip_of: Mapping[int, Chip], count: int, right: float) -> Iterator[Glyph]:
    """The largest come first, so that the thin ones lie on top and can be clicked. Labels lie over all."""
    arches = [_arch(arc, chip_of[arc.source], chip_of[arc.destination], scene.layers) for arc in scene.arcs]
    taken: list[Lettering] = []
    labels = []
    for rank, (arc, arch) in enumerate(zip(scene.arcs, arches, strict=True)):
        route = Route(arc.source, arc.destination)
        is_loop = chip_of[arc.source] is chip_of[arc.destination]
        is_blocked = route in scene.blocks or (Route(arc.source) in scene.blocks and arc.source != arc.destination)
        colour = UNSTEERED if is_blocked else sign_colour(arc.score)
        width = max(1.2, _THICKEST * min(1, right / WIDTH) * abs(arc.score) / scene.reach)
        tip = 4.5 + 0.7 * width
        strokes = [Stroke(arch.path, translucent(colour, 0.4 if is_blocked else 0.85), width)]
        if is_blocked:
            strokes.append(Stroke(cross(arch.middle, arch.top, 0.6 * tip + 2), None, 2.5))
        elif not is_loop:
            strokes.append(Stroke(arrow(arch.middle, arch.top, tip), fill=colour))
        number = f"{arc.score:+.{1 if scene.reach >= 2 else 2}f}".replace("-", "−")
        texts = [f"{number} by {scene.heads}"] * bool(scene.heads and rank == 0) + [number]
        places = [
            Lettering(arch.middle + shift * len(text), arch.top + side * (tip + 9), text, 15, is_bold=True)
            for text in texts
            for shift in (0, -4, 4)
            for side in (-1, 1)
        ]
        others = [other for other in arches[:_NUMBERED_ARCS] if other is not arch]
        label = _best_place(places, right, taken, others) if rank < _NUMBERED_ARCS else []
        taken += [*label, Lettering(arch.middle, arch.top, "▶")]
        ends = (f"{position} {token_label(scene.tokens[position])}" for position in route)
        title = f"{' → '.join(ends)}: {arc.score:+.2f}, around layer {arc.layer:.0f}"
        data: dict[str, object] = {"rank": rank, **({"blocked": 1} if route in scene.blocks else {})}
        is_shown = rank < count or route in scene.blocks
        yield Glyph(strokes, [], title, data | {"route": route}, is_shown)
        labels += [Glyph([], label, "", data | {"of": route}, is_shown)] if label else []
    yield from labels


def _arch(arc: Arc, source: Chip, destination: Chip, layers: int) -> Arch:
    """It leaves from the right of a token and lands on the left, and longer arcs stand outside shorter ones."""
    inset = 0.06 + 0.28 / max(1, arc.destination - arc.source)
    return Arch(
        source.x + inset * source.width, destination.x - inset * destination.width, _height_of(arc.layer, layers)
    )


def _best_place(places: list[Lettering], right: float, taken: list[Lettering], arches: list[Arch]) -> list[Lettering]:
    """Of those that overprint no other label, the fullest text that the fewest large arcs cross, if there is any."""

    def is_free(label: Lettering) -> bool:
        near = (other for other in taken if abs(label.y - other.y) < 15)
        is_apart = all(abs(label.x - other.x) > label.half_width + other.half_width + 3 for other in near)
        return is_apart and label.y < _ROW - 8

    free = filter(is_free, (label._replace(x=min(label.x, right - label.half_width)) for label in places))
    return sorted(free, key=lambda label: (-len(label.text), [arch.crosses(label) for arch in arches]))[:1]


def _key(scene: Scene, right: float) -> Glyph:
    """What each mark means, in as many lines as it takes."""
    entries: dict[str, Callable[[float, float], Stroke]] = {
        f"for {_short(scene.expected)}": lambda x, y: Stroke(line(x - 10, x + 10, y), FOR, 6),
        f"for {_short(scene.rival)} ": lambda x, y: Stroke(line(x - 10, x + 10, y), AGAINST, 6),
        "is read by": lambda x, y: Stroke(arrow(x + 3, y, 6), fill=UNSTEERED),
        "reads itself": lambda x, y: Stroke(
            f"M{x - 4},{y + 7} C{x - 4},{y - 11} {x + 8},{y - 11} {x + 8},{y + 7}", UNSTEERED, 2
        ),
        "changed": lambda x, y: Stroke(box(x, y - 8, 20, 16), None, 2.5, _GREY),
        "changed to": lambda x, y: Stroke(box(x, y - 8, 20, 16), None, 1.2, is_dashed=True),
    }
    if set(scene.brackets) - set(scene.changed):
        entries["open"] = lambda x, y: Stroke(box(x, y - 8, 20, 16), None, 1, _GREY)
    if scene.blocks:
        entries["blocked"] = lambda x, y: Stroke(cross(x + 3, y, 6), None, 2.5)
    notes = ("Width and number: the estimated effect on the margin.", "Height: the mean layer.", f"{scene.subject}.")
    strokes = []
    letterings = []
    x = 2.0
    y = _ROW + _CHIP_HEIGHT + 66
    for text in (*entries, *notes):
        indent = 26 if text in entries else 0
        width = indent + 2 * Lettering(x, y, text).half_width
        if x + width > right or text == notes[0]:
            x = 2
            y += 20
        strokes += [entries[text](x + 11, y)] if text in entries else []
        letterings.append(Lettering(x + indent, y, text, anchor="start"))
        x += width + (12 if text in entries else 0)
    return Glyph(strokes, letterings)
