"""One pass over prompts and general text, after which biases and read-outs are fitted and judged with no forward."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.analyses.fit.passes.output_layer import (
    BIAS_SETTINGS,
    READOUT_SETTINGS,
    Goal,
    Places,
    Setting,
    bias_fitter,
    readout_fitter,
)
from rasteer_core.engine.forward import each_tree, run
from rasteer_core.engine.judging import judge_long_answers
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, pad_rows
from rasteer_core.engine.models.readout import vectors_of
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Judgement, read_step
from rasteer_core.method.parts import capped
from rasteer_core.method.row import Row, Tokens


class Outputs:
    def __init__(
        self, runner: Runner, intervention: Intervention, named: Mapping[str, int], unnamed: Sequence[int] = ()
    ) -> None:
        """The model is under `intervention`. A plan names tokens by text, so `unnamed` candidates stay as they are."""
        self.runner = runner
        self.intervention = intervention
        self.texts = list(named)
        self.candidates = [*named.values(), *unnamed]
        self._column = {token: column for column, token in enumerate(self.candidates)}
        self._cap = runner.model.modules.logit_cap

    def plans(
        self, learn: str, rows: Sequence[Row], windows: Sequence[Tokens]
    ) -> Iterator[tuple[Setting, Intervention]]:
        """The biases or the read-out that each setting gives on these rows and this text, from the mildest."""
        positions = [position for row in rows for position in row.positions]
        subtasks = [row.subtask for row in rows for _ in row.positions]
        sizes = Counter(subtasks)
        task = self.on_prompts([position.sequence for position in positions])
        text, _ = self.on_text(windows)
        right = self._marked([position.right for position in positions])
        wrong = self._marked([position.wrong for position in positions])
        shares = task.logs.new_tensor([1 / sizes[subtask] / len(sizes) for subtask in subtasks])
        goal = Goal(right, right | wrong | ~wrong.any(1, keepdim=True), shares.new_tensor(self._later(rows)), shares)
        call = self.runner.call
        if learn == "biases":
            fit = call(lambda: bias_fitter(task, goal, text, len(self.texts)))
            for setting in BIAS_SETTINGS:
                biases = [round(bias, 2) for bias in call(partial(fit, setting)).tolist()]
                yield setting, self.intervention.with_biases(dict(zip(self.texts, biases, strict=True)))
            return
        own = call(lambda: self.runner.model.lens.rows(self.candidates[: len(self.texts)]).cpu())
        fit = call(lambda: readout_fitter(task, goal, text, own, self._cap))
        for setting in READOUT_SETTINGS:
            vectors = [[float(f"{number:.5g}") for number in row] for row in call(partial(fit, setting)).tolist()]
            yield setting, self.intervention.with_readout(dict(zip(self.texts, vectors, strict=True)))

    def judge(self, rows: Sequence[Row]) -> Callable[[Intervention], Bool[np.ndarray, " row"]]:
        """For any plan, which of these rows are right."""
        places = self.on_prompts([row.prompt + fed for row in rows for fed in row.prefixes])
        # The judge sees a vocabulary of the candidates and the best other token, which is all that can decide a row.
        renamed = [Row((), self._renamed(row.right), self._renamed(row.wrong)) for row in rows]

        def is_right(plan: Intervention) -> np.ndarray:
            logits = places.under(self._pushes(places, plan))
            sums = logits.logsumexp(1).tolist()
            logits[:, -1] = places.best_other
            read = zip(to_host(logits), sums, strict=True)
            verdicts = []
            for row in renamed:
                own = zip(row.prefixes, read, strict=False)
                steps = {fed: read_step(row, fed, values)._replace(normaliser=total) for fed, (values, total) in own}
                verdicts.append(Judgement(row, steps).is_right)
            return np.array(verdicts)

        return lambda plan: self.runner.call(partial(is_right, plan))

    def loss(self, windows: Sequence[Tokens]) -> Callable[[Intervention], float]:
        """For any plan, the mean loss on this text."""
        places, before = self.on_text(windows)
        follows = self._marked([[token] for window in windows for token in window[1:]])[:, :-1]

        def mean(plan: Intervention) -> float:
            pushes = self._pushes(places, plan)
            return before + float((places.under(pushes).logsumexp(1) - (pushes * follows).sum(1)).mean())

        return lambda plan: self.runner.call(partial(mean, plan))

    def on_prompts(self, sequences: Sequence[Tokens]) -> Places:
        members, chunks = zip(*each_tree(self.runner, sequences, lambda batch, _: self._read(batch)[0]), strict=True)
        order = np.argsort(np.concatenate(members))
        return Places(*(values[order] for values in _joined(chunks)))

    def on_text(self, windows: Sequence[Tokens]) -> tuple[Places, float]:
        """Every position but each window's last, and the mean loss there."""

        def read(chunk: Sequence[Tokens]) -> tuple[Places, float]:
            batch = pad_rows([window[:-1] for window in chunk], read_all=True)
            return self._read(batch, [token for window in chunk for token in window[1:]])

        chunks, losses = zip(*self.runner.in_chunks(windows, max(map(len, windows)), read), strict=True)
        places = _joined(chunks)
        return places, sum(losses) / len(places.logs)

    def _read(self, batch: Batch, following: Sequence[int] = ()) -> tuple[Places, float]:
        """The batch's places, and the summed loss on any tokens that follow them."""
        model = self.runner.model
        tokens = model.tensor(self.candidates)
        kept: list[Tensor] = []
        hooks: dict[str, Hook] = {
            "unembed.hook_in": lambda normed: kept.append(normed[0].float().cpu()),
            "unembed.hook_out": lambda logits: kept.append(logits[0, :, self.candidates].float().cpu()),
        }
        logs = run(self.runner, batch, [self.intervention], hooks=hooks).logits.log_softmax(-1)
        loss = -float(logs.gather(1, model.tensor(following, torch.long)[:, None]).sum())
        own = logs[:, tokens]
        others = logs.index_fill_(1, tokens, -torch.inf)
        choices = torch.cat([own, others.logsumexp(1, keepdim=True)], 1)
        return Places(kept[0], choices.cpu().double(), others.amax(1).cpu(), kept[1]), loss

    def _later(self, rows: Sequence[Row]) -> list[float]:
        """For each position, the lead of the whole right answer, less that of its token there."""
        forced = iter(judge_long_answers(self.runner, [row for row in rows if row.wrong], self.intervention))
        later = []
        for row in rows:
            whole = next(forced) if row.wrong else None
            for sequence, *sides in row.positions:
                later.append(whole.margin - whole.between(sequence[len(row.prompt) :], *sides).margin if whole else 0.0)
        return later

    def _pushes(self, places: Places, plan: Intervention) -> Float[Tensor, "place candidate"]:
        """What the plan's read-out and biases add to the candidates' logits."""
        raised = places.uncapped.double()
        columns = {text: column for column, text in enumerate(self.texts)}
        vectors = vectors_of(plan.readout, places.states.shape[1])
        raised[:, [columns[text] for text in plan.readout]] += places.states @ vectors.T
        pushes = capped(raised, self._cap) - capped(places.uncapped.double(), self._cap)
        pushes[:, [columns[text] for text in plan.biases]] += pushes.new_tensor(list(plan.biases.values()))
        return pushes

    def _marked(self, tokens: Sequence[Sequence[int]]) -> Bool[Tensor, "place choice"]:
        marks = np.zeros((len(tokens), len(self.candidates) + 1), dtype=bool)
        for place, own in enumerate(tokens):
            marks[place, [self._column.get(token, -1) for token in own]] = True
        return torch.as_tensor(marks, device="cpu")

    def _renamed(self, answers: Iterable[Tokens]) -> tuple[Tokens, ...]:
        return tuple(tuple(self._column[token] for token in answer) for answer in answers)


def _joined(chunks: Sequence[Places]) -> Places:
    return Places(*map(torch.cat, zip(*chunks, strict=True)))
