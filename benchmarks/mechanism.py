"""The mechanism's time against a scan's, and its memory on 100,000 rows. With --findings, the reproduction table."""

import argparse
from dataclasses import replace
from typing import Any

from benchmarks.measuring import Measured, empty_cache, header, measure, require, row, tabulate_rounds
from rasteer_core import Study
from rasteer_core.analyses.mechanism.carrying import carrying
from rasteer_core.analyses.mechanism.mechanism import top_heads
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.mechanism.words import follows_sentence, plan_works_by
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.weights import shared_weights
from rasteer_core.intervention import UNSTEERED
from rasteer_core.study import setup_of
from rasteer_core.text.labels import size_label

MOST_FOR_FIRST_PASS = 0.5
MOST_FOR_CARRYING = 1.0
ROUNDS = 5
SCAN = "A scan"
FIRST_PASS = "The first pass"
CARRYING = "What heads carry"


def one_round(model: str) -> dict[str, Measured[Any]]:
    with empty_cache():
        study = Study(model)
        setup = setup_of(study)
        setup.encoded.split("train")  # loading and tokenizing belong to neither side
        setup.runner.residuals.kept.clear()
        scanned = measure(study.scan)
        return {
            SCAN: scanned,
            FIRST_PASS: measure(survey(setup).compute),
            CARRYING: measure(carrying(setup, UNSTEERED, None, top_heads(scanned.value.rank())).compute),
            "What all components fire on, and heads' types": measure(lambda: study.inspect("L0H0")),
            "Another component": measure(lambda: study.inspect("L1H1", by="subtask").tuning),
        }


def speed(model: str) -> None:
    shares = tabulate_rounds([one_round(model) for _ in range(ROUNDS)], SCAN)
    rows = [{"prompt": f"{'f(' * (1 + n % 3)}{n}", "answer": ")" * (1 + n % 3), "digit": n % 7} for n in range(100_000)]
    with empty_cache():
        study = Study(model, rows)
        setup_of(study).weights.load()
        large = measure(survey(setup_of(study)).compute)
    row(f"{FIRST_PASS}, on 100,000 rows", f"{large.seconds:.2f} s", "", "", size_label(large.extra_bytes))
    require(shares[FIRST_PASS] <= MOST_FOR_FIRST_PASS, "the first pass takes over half a scan")
    require(shares[CARRYING] <= MOST_FOR_CARRYING, "what heads carry takes longer than a scan")


def findings(model: str, top_k: int, scale: float) -> None:
    study = Study(model)
    setup = setup_of(study)
    plan = setup.intervention_of(study.scan().rank().top(top_k, scale))
    print(follows_sentence(counting := survey(setup_of(Study(model, "counting"))).compute()))
    print("AUCs on counting:", *(f"{pair.auc:.2f}" for pair in counting.pairs))
    runs = {"Unsteered": survey(setup).compute(), f"Top {top_k} × {scale}": survey(setup, plan).compute()}
    weights = setup.weights
    weights.release()
    untrained = shared_weights(weights.source, weights.device, weights.dtype, setup.store, random_seed=setup.seed)
    runs["Untrained"] = survey(replace(setup, weights=untrained)).compute()
    header("Run", "Answers", "Separation", "Prior", "AUC", "Accuracy", "Without the prior", "Finding", "The plan")
    for name, run in runs.items():
        for pair, before in zip(run.pairs, runs["Unsteered"].pairs, strict=True):
            figures = f"{pair.separation:.2f} {pair.prior:+.2f} {pair.auc:.3f}".split()
            accuracies = f"{100 * pair.accuracy:.1f} {100 * pair.accuracy_without_prior:.1f}".split()
            change = plan_works_by(before, pair) if name.startswith("Top") else ""
            row(name, f"`{pair.first}`, `{pair.second}`", *figures, *accuracies, pair.finding, change)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--findings", nargs=2, type=float, metavar=("K", "SCALE"), help="with this top-k plan")
    arguments = parser.parse_args()
    if arguments.findings:
        findings(arguments.model, int(arguments.findings[0]), arguments.findings[1])
    else:
        speed(arguments.model)
