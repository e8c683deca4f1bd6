"""The queries of a trace. A page asks for each as it needs it, under one steering, and `trace` joins them."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.trace import passes, scores
from rasteer_core.analyses.trace.counterfactuals import LEAST_CHANGE, Change, choose, passed_over
from rasteer_core.analyses.trace.patching_map import PatchingMap
from rasteer_core.analyses.trace.routes import Answer, Routes
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import log_sum_exp
from rasteer_core.method.pair import Pair

# Every head's score is kept for this many routes.
_DETAILED = 100
_NO_CHOICE = Change()


def routes(setup: Setup, ask: Ask, change: Change = _NO_CHOICE, steering: Intervention = UNSTEERED) -> Query[Routes]:
    settings = ask.settings(**asdict(change), **steering.settings, **setup.task.patching_settings)
    return setup.query("routes", settings, Routes, lambda: _measure(setup, ask, change, steering))


def _measure(setup: Setup, ask: Ask, change: Change, steering: Intervention) -> Routes:
    offer, pair, counterfactual_margin, brackets = choose(setup, ask, change, steering)
    by_layer, attention = passes.routing.score_messages(setup.runner, pair, steering)
    by_values, by_pattern = by_layer.sum((0, 2), dtype=float)
    ends = np.argwhere(scores.can_differ(len(pair.clean), pair.shared))
    ends = ends[np.argsort(-np.abs(by_values + by_pattern)[ends[:, 0] - pair.shared, ends[:, 1]], kind="stable")]
    rows = ends[:, 0] - pair.shared
    sources = ends[:, 1]
    table = pd.DataFrame({"source": sources, "destination": ends[:, 0]})
    table["score"] = (by_values + by_pattern)[rows, sources]
    table["values"] = by_values[rows, sources]
    table["pattern"] = by_pattern[rows, sources]
    # Early tokens draw attention whatever they are, so that rival takes them last.
    by_attention = np.lexsort((-attention[rows, sources], sources < pair.shared))
    through_routes, direct, real, curve = _cut(setup, pair, ends, ends[by_attention], steering)
    table["real"] = pd.Series(real)
    table["layer"] = scores.mean_layers(by_layer.sum((1, 2), dtype=float)[:, rows, sources])
    expected, rival = setup.tokenizer.texts([pair.deciding.expected, pair.deciding.rival])
    return Routes(
        tokens=setup.tokenizer.texts(pair.clean),
        counterfactual_tokens=setup.tokenizer.texts(pair.counterfactual),
        token_ids=list(pair.clean),
        counterfactual_ids=list(pair.counterfactual),
        counterfactual=offer.text,
        origin=offer.origin,
        brackets=brackets,
        expected=expected,
        rival=rival,
        expected_id=pair.deciding.expected,
        rival_id=pair.deciding.rival,
        margin=pair.deciding.margin,
        counterfactual_margin=counterfactual_margin,
        through_routes=through_routes,
        direct=direct,
        table=table,
        by_head=by_layer[..., rows[:_DETAILED], sources[:_DETAILED]].transpose(3, 1, 0, 2).copy(),
        curve=curve,
        warnings=[*encode_ask(setup, ask).warnings, *passed_over(setup, ask, change, offer)],
    )


def _cut(
    setup: Setup, pair: Pair, by_score: np.ndarray, by_attention: np.ndarray, steering: Intervention
) -> tuple[float, float, np.ndarray, pd.DataFrame]:
    """The margin lost by cutting every route, the direct ones, and each of the largest; and the curve."""
    length = len(pair.clean)
    random = np.random.RandomState(setup.seed)
    orders = [by_score, by_attention, *(random.permutation(by_score) for _ in range(scores.RANDOM_DRAWS))]
    sizes = [size for size in scores.SIZES if size < len(by_score)]
    direct = np.zeros((length, length), dtype=bool)
    direct[-1] = np.not_equal(pair.clean, pair.counterfactual)
    cuts = [scores.only(length, order[size:]) for order in orders for size in sizes]
    cuts += [scores.only(length, by_score), direct]
    cuts += [scores.only(length, route[None]) for route in by_score[: scores.CONFIRMED]]
    lost = passes.routing.cut_routes(setup.runner, pair, cuts, steering)
    with_some, (with_none, directly), real = np.split(lost, len(orders) * len(sizes) + np.array([0, 2]))
    # With every route kept nothing is lost.
    with_some = np.pad(with_some.reshape(len(orders), len(sizes)), [(0, 0), (0, 1)])
    shares = 1 - with_some / (with_none if abs(with_none) >= LEAST_CHANGE else np.nan)
    curve = {"faithfulness": shares[0], "attention": shares[1], "random": shares[2:].mean(0)}
    return float(with_none), float(directly), real, pd.DataFrame({"routes": [*sizes, len(by_score)], **curve})


def patching_map(setup: Setup, found: Routes, steering: Intervention = UNSTEERED) -> Query[PatchingMap]:
    def run() -> PatchingMap:
        pair = found.pair
        lost = passes.mapping.patch_each_place(setup.runner, pair, steering)
        return PatchingMap(lost, found.tokens[pair.shared :], pair.shared, found.effect)

    settings = found.provenance["settings"] | steering.settings
    return setup.query("patching-map", settings, PatchingMap, run)


def answer(
    setup: Setup, found: Routes, blocks: Sequence[Route] = (), steering: Intervention = UNSTEERED
) -> Query[Answer]:
    """One forward, with these routes blocked."""
    names = sorted(set(map(str, blocks)))

    def run() -> Answer:
        length = len(found.tokens)
        chosen = scores.blocking(length, blocks, min(setup.runner.model.modules.windows.values(), default=length))
        logits = passes.routing.logits_with_blocks(setup.runner, found.pair.clean, chosen, steering)
        shown = [found.expected_id, found.rival_id, int(logits.argmax())]
        texts = setup.tokenizer.texts(shown)
        probabilities = np.exp(logits[shown] - log_sum_exp(logits)).tolist()
        margin = found.pair.deciding.margin_in(logits)
        return Answer(names, margin, texts[-1], dict(zip(texts, probabilities, strict=True)))

    settings = found.provenance["settings"] | steering.settings | {"blocks": names}
    return setup.query("blocked-answer", settings, Answer, run)


@derived
def trace(
    setup: Setup, ask: Ask, change: Change, blocks: Sequence[Route], steering: Intervention
) -> Derivation[Routes]:
    found = yield from routes(setup, ask, change, steering)
    blocked = (yield from answer(setup, found, blocks, steering)) if blocks else None
    mapped = yield from patching_map(setup, found, steering)
    settings = found.provenance["settings"] | ({"blocks": blocked.blocks} if blocked else {})
    return replace(found, map=mapped, blocked=blocked, provenance=found.provenance | {"settings": settings})
