"""Greedy continuations: unsteered, steered at every step, or steered only where a bracket check fails."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer import passes
from rasteer_core.analyses.steer.figures import continuations
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage
from rasteer_core.errors import OutOfMemoryError, require_count, require_type
from rasteer_core.intervention import UNSTEERED, Intervention, steers
from rasteer_core.method.row import Tokens
from rasteer_core.tasks.brackets import is_bracket_fault, line_balances, read_brackets
from rasteer_core.text.labels import counted, quoted

MAX_NEW_TOKENS = 4096
_SHOWN_CHARACTERS = 100
_BRACKET = re.compile(r"[][(){}]")
_UNFINISHED = re.compile(r"(\\x[0-9a-f]{2})+$")
# Whether a prompt and its continuation so far need go no further.
Ending = Callable[[str, str], bool]


@dataclass
class Continuation:
    """One that is still being decoded."""

    prompt: str
    prompt_tokens: Tokens
    intervention: Intervention
    guard: bool = False
    tokens: list[int] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)  # the text that each token added
    guarded_steps: list[int] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True, eq=False, repr=False)
class Generation(Displayed, Result):
    """A greedy continuation, beside the unsteered one.

    Attributes:
        text, unsteered_text: The two continuations.
        sentence: What steering changed, in words.
        pieces, unsteered_pieces: The continuations, as the text that each token added.
        first_difference: The place of the first token that differs, or None.
        balanced, unsteered_balanced: Whether the prompt's line ends with its brackets matched.
        has_brackets: Whether that line has any bracket, on either side. If not, `balanced` says nothing.
        guarded_steps: The places at which the guard took the steered token.

    >>> found = study.generate("print(str(42", max_new_tokens=2)
    >>> found.text == found.unsteered_text
    True
    """

    prompt: str
    pieces: list[str]
    unsteered_pieces: list[str]
    guarded_steps: list[int]

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def unsteered_text(self) -> str:
        return "".join(self.unsteered_pieces)

    @property
    def first_difference(self) -> int | None:
        """The place of the first token that differs from the unsteered continuation."""
        pairs = enumerate(zip([*self.pieces, None], [*self.unsteered_pieces, None], strict=False))
        return next((place for place, (ours, theirs) in pairs if ours != theirs), None)

    @property
    def balanced(self) -> bool:
        return line_balances(self.prompt, self.text)

    @property
    def unsteered_balanced(self) -> bool:
        return line_balances(self.prompt, self.unsteered_text)

    @property
    def has_brackets(self) -> bool:
        line = self.prompt.rpartition("\n")[2] + "".join(t.partition("\n")[0] for t in (self.text, self.unsteered_text))
        return _BRACKET.search(line) is not None or not read_brackets(self.prompt).balanced

    @property
    def is_steered(self) -> bool:
        return self.first_difference is not None or steers(self.provenance.get("settings", {}))

    @property
    def sentence(self) -> str:
        """What steering changed, and whether the line's brackets balance, where either applies."""
        sentences = []
        place = self.first_difference
        if place is not None:
            steered, unsteered = (
                quoted(pieces[place]) if place < len(pieces) else "the end of the text"
                for pieces in (self.pieces, self.unsteered_pieces)
            )
            sentences.append(f"Token {place + 1} is the first to differ: {steered}, not {unsteered}.")
        elif self.is_steered:
            sentences.append("Steering changed nothing.")
        if self.has_brackets:
            state = "balanced" if self.balanced else "unbalanced"
            sentences.append(f"The prompt's line ends with its brackets {state}.")
        return " ".join(sentences) or f"The model added {counted(len(self.pieces), 'token')}."

    @property
    def _sides(self) -> dict[str, list[str]]:
        steered = {"Steered": self.pieces} if self.is_steered else {}
        return {"Unsteered": self.unsteered_pieces} | steered

    def summary(self) -> tuple[str, pd.DataFrame]:
        texts = {side: "".join(pieces) for side, pieces in self._sides.items()}
        shown = [
            repr(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…") for text in texts.values()
        ]
        return self.sentence, pd.DataFrame({"side": list(texts), "continuation": shown})

    def procedure(self) -> str:
        words = f"We continued one prompt by greedy decoding, for {counted(len(self.unsteered_pieces), 'token')}"
        if not self.is_steered:
            return f"{words}."
        steps = "at every step"
        if self.provenance["settings"]["guard"]:
            steps = f"only where a bracket check found a fault, which was at {counted(len(self.guarded_steps), 'step')}"
        return f"{words} without the plan and for {len(self.pieces)} with it. The plan acted {steps}."

    def charts(self) -> Charts:
        return {"tokens": lambda: continuations(self._sides, self.first_difference)}


def generate(
    setup: Setup,
    prompt: str,
    intervention: Intervention,
    max_new_tokens: int,
    guard: bool = False,
    on_step: Callable[[Generation], None] | None = None,
) -> Query[Generation]:
    """The steered continuation, with the unsteered one decoded beside it."""
    require_type("The prompt", prompt, str, "one text")
    require_count("The number of new tokens", max_new_tokens, 1, MAX_NEW_TOKENS)

    def run() -> Generation:
        tokens = setup.tokenizer.prompt(setup.typed(prompt), bos=setup.bos, reserve=max_new_tokens - 1)
        sides = [Continuation(prompt, tokens, UNSTEERED)]
        if intervention:
            sides.append(Continuation(prompt, tokens, intervention, guard))

        def so_far() -> Generation:
            return Generation(prompt, list(sides[-1].pieces), list(sides[0].pieces), list(sides[-1].guarded_steps))

        _decode(setup, sides, max_new_tokens, lambda *_: False, lambda: on_step(so_far()) if on_step else None)
        return so_far()

    settings = {"prompt": prompt, **intervention.settings, "max_new_tokens": max_new_tokens, "guard": guard}
    return setup.query("generation", settings, Generation, run)


def complete_all(
    setup: Setup,
    prompts: Sequence[str],
    intervention: Intervention,
    most: int,
    is_finished: Ending,
    guard: bool = False,
) -> list[str]:
    """Continue many prompts for at most this many tokens, in batches of similar length."""
    tokens = [setup.tokenizer.prompt(prompt, bos=setup.bos) for prompt in prompts]
    waiting = sorted(range(len(prompts)), key=lambda index: len(tokens[index]))
    size = max(1, setup.runner.chunk_tokens // 16)
    texts: dict[int, str] = {}
    with stage("Generating", len(prompts)) as generating:
        while waiting:
            batch = {
                index: Continuation(prompts[index], tokens[index], intervention, guard) for index in waiting[:size]
            }
            try:
                _decode(setup, list(batch.values()), most, is_finished, lambda: None)
            except OutOfMemoryError:
                if size == 1:
                    raise
                size //= 2
                continue
            texts |= {index: continuation.text for index, continuation in batch.items()}
            waiting = waiting[len(batch) :]
            generating.done = len(texts)
    return [texts[index] for index in range(len(prompts))]


def _decode(
    setup: Setup, rows: list[Continuation], most: int, is_finished: Ending, on_step: Callable[[], None]
) -> None:
    tokenizer = setup.tokenizer
    interventions = [UNSTEERED if row.guard else row.intervention for row in rows]
    decoder = passes.decoding.Decoder(setup.runner, [row.prompt_tokens for row in rows], interventions)
    while rows:
        chosen = decoder.propose()
        going_on = []
        for place, row in enumerate(rows):
            if row.guard and _needs_steering(setup, row, chosen[place]):
                chosen[place] = _next_token(setup, (*row.prompt_tokens, *row.tokens), row.intervention)
                row.guarded_steps.append(len(row.tokens))
            if chosen[place] in tokenizer.ends:
                continue
            row.tokens.append(chosen[place])
            full = len(row.tokens) >= most or len(row.prompt_tokens) + len(row.tokens) > tokenizer.context_length
            # A character may span tokens. Its first bytes are held back until it is whole.
            text = tokenizer.spell(row.tokens)
            held = _UNFINISHED.sub("", text) if tokenizer.decode(row.tokens).endswith("\ufffd") and not full else text
            row.pieces.append(held[len(row.text) :])
            if not full and not is_finished(row.prompt, row.text):
                going_on.append(place)
        on_step()
        rows = [rows[place] for place in going_on]
        if rows:
            decoder.accept(chosen, going_on)


def _next_token(setup: Setup, tokens: Tokens, intervention: Intervention) -> int:
    return lazy.forward.read_logits(setup.runner, [(tokens, intervention)], lambda _, logits: int(logits.argmax()))[0]


def _needs_steering(setup: Setup, row: Continuation, token: int) -> bool:
    tokenizer = setup.tokenizer
    text = row.prompt + row.text

    def spelled(next_token: int) -> str | None:
        return None if next_token in tokenizer.ends else tokenizer.decode([next_token])

    addition = spelled(token)
    if addition is None or is_bracket_fault(text, addition):
        return is_bracket_fault(text, addition)
    # Closing too few shows only when the statement then ends, which is too late to mend. So look one ahead.
    longer = (*row.prompt_tokens, *row.tokens, token)
    leaves_some_open = addition.endswith(tuple(")]}")) and bool(read_brackets(text + addition).closers)
    if not leaves_some_open or len(longer) > tokenizer.context_length:
        return False
    return is_bracket_fault(text + addition, spelled(_next_token(setup, longer, UNSTEERED)))
