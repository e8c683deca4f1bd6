"""Do models count in the same way? The routes of 2- and 3-paren over many prompts, with the outermost ( as +.

Tokenizers split the prompt differently, so routes are added up by their tokens' roles. Every share is of the mean
margin that is lost on the counterfactuals.
"""

import argparse
from collections import defaultdict

import numpy as np
import pandas as pd

from benchmarks.measuring import row
from rasteer_core.analyses.common.parts import by_component
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.trace.counterfactuals import Change, choose
from rasteer_core.analyses.trace.passes.routing import cut_routes, logits_with_blocks, score_messages
from rasteer_core.analyses.trace.scores import can_differ, mean_layers
from rasteer_core.intervention import UNSTEERED
from rasteer_core.study import Study, setup_of

MODELS = ("openai-community/gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M-Instruct")
_CUTS = ("Cut: outer `(` → last", "Cut: inner `(`s → last", "Cut: `str`s → last")
_SHOWN_ROUTES = 4
_RESAMPLES = 2000


def roles_of(length: int, brackets: list[int]) -> np.ndarray:
    """(1 is the outermost bracket, and str1 what follows it."""
    roles = np.full(length, "before", dtype=object)
    for number, position in enumerate(brackets, 1):
        roles[position] = f"({number}"
        roles[position + 1 :] = f"str{number}" if number < len(brackets) else "digits"
    roles[-1] = "last"
    return roles


def one_prompt(setup: Setup, prompt: str) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """What real runs give, and each kind of route's score by layer and head, which is 0 for an absent kind."""
    ask = Ask(prompt)
    _, pair, other_margin, brackets = choose(setup, ask, Change(prompt.replace("(", "+", 1)), UNSTEERED)
    roles = roles_of(len(pair.clean), brackets)
    by_head = score_messages(setup.runner, pair, UNSTEERED).scores.sum(1)
    scores: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(by_head.shape[:2]))
    for destination, source in np.argwhere(can_differ(len(roles), pair.shared)):
        scores[f"{roles[source]} → {roles[destination]}"] += by_head[..., destination - pair.shared, source]
    outer = np.outer(roles == "last", roles == "(1")
    inner = np.outer(roles == "last", np.isin(np.arange(len(roles)), brackets[1:]))
    names = np.outer(roles == "last", [role.startswith("str") for role in roles])
    real = {"margin": pair.deciding.margin, "effect": pair.deciding.margin - other_margin}
    real |= zip(_CUTS, cut_routes(setup.runner, pair, [outer, inner, names], UNSTEERED), strict=True)
    hidden = np.outer(np.arange(len(roles)) > brackets[0], roles == "(1")
    for name, chosen in (("block outer", outer), ("hide outer", hidden)):
        real[name] = pair.deciding.margin_in(logits_with_blocks(setup.runner, pair.clean, chosen, UNSTEERED))
    return real, scores


def share(real: pd.DataFrame, column: str) -> str:
    """With a bootstrap's 95% interval over the prompts."""
    draws = np.random.RandomState(0).randint(len(real), size=(_RESAMPLES, len(real)))
    shares = real[column].to_numpy()[draws].sum(1) / real["effect"].to_numpy()[draws].sum(1)
    low, high = 100 * np.percentile(shares, [2.5, 97.5])
    return f"{real[column].sum() / real['effect'].sum():.0%} ({low:.0f} to {high:.0f})"


def survey(setup: Setup, depth: int, count: int) -> tuple[list[str], list[str]]:
    """The cells of the two tables."""
    examples = [example for example in setup.task.split("train") if len(example.answer) == depth][:count]
    reals, scores = zip(*(one_prompt(setup, example.prompt) for example in examples), strict=True)
    real = pd.DataFrame(reals)
    mean = real.mean()
    names = sorted({name for own in scores for name in own})
    means = {name: np.mean([own[name] for own in scores], 0) for name in names}
    largest = sorted(names, key=lambda name: -abs(means[name].sum()))[:_SHOWN_ROUTES]
    layers = mean_layers(np.stack([means[name].sum(1) for name in largest], 1))
    routes = [
        f"`{name}` {means[name].sum():+.2f}, layer {layer:.0f}" for name, layer in zip(largest, layers, strict=True)
    ]
    heads = by_component(np.sum([means[name] for name in names if name.endswith("last")], 0), "head", 3)
    margins = (f"{value:+.2f}" for value in (mean["margin"], mean["margin"] - mean["effect"], *mean[-2:]))
    return (
        [*margins, *(share(real, cut) for cut in _CUTS)],
        [*routes, ", ".join(f"{name} {value:+.2f}" for name, value in heads.to_numpy())],
    )


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in (columns, ["---"] * len(columns), *rows):
        row(*cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--prompts", type=int, default=16, help="for each depth")
    arguments = parser.parse_args()
    real_rows = []
    route_rows = []
    for model in arguments.models:
        setup = setup_of(Study(model))
        for depth in (2, 3):
            real_cells, route_cells = survey(setup, depth, arguments.prompts)
            real_rows.append([f"{model.rpartition('/')[2]}, {depth}-paren", *real_cells])
            route_rows.append([real_rows[-1][0], *route_cells])
        setup.weights.release()
    margins = ["Margin", "With +", "Outer → last blocked", "Outer hidden"]
    print_table(["Real runs", *margins, *_CUTS], real_rows)
    print_table(
        ["Scores", "Largest route", "Second", "Third", "Fourth", "Heads that read at the last token"], route_rows
    )
