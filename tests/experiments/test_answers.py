"""Every experiment can answer yes, no and cannot tell, and says so in plain words."""

import numpy as np
import pandas as pd
import pytest

from rasteer_core import Scoring, Study
from rasteer_core.analyses.steer import search
from rasteer_core.experiments.comparison import Estimate, is_ahead, lead_of, mean_of
from rasteer_core.experiments.definitions import humaneval
from rasteer_core.experiments.definitions.circuit import patched_heads
from rasteer_core.experiments.figures import finding_charts
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import series_means
from rasteer_core.experiments.registry import EXPERIMENTS, HUMANEVAL, QUESTIONS
from rasteer_core.experiments.series import plain_table
from rasteer_core.experiments.trial import Trial
from rasteer_core.method.intervals import wilson
from rasteer_core.study import setup_of
from tests.tiny import small_task

TEMPLATES = ("parentheses", "arguments", "code")
TAUS = [f"τ {tau}" for tau in (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)]
# The series that the question is about, the others, and how the table is laid out.
SHAPES = {
    "top-k": ("heads", ["neurons", "both"], "curve"),
    "metrics": ("f1", ["recall", "precision"], "curve"),
    "tau": (TAUS[0], ["unsteered", *TAUS[1:]], ""),
    "threshold": ("threshold 0.5", ["unsteered", "threshold 0.9"], ""),
    "circuit": ("RaSTEER", ["circuit"], "curve"),
    "circuit-by-position": ("RaSTEER", ["circuit"], "curve"),
    "arithmetic": ("top 20 heads", ["unsteered", "most common answer"], ""),
    "as-published": ("as published", ["unsteered", "ours", "as published, one scale"], ""),
    "controls": ("RaSTEER", ["random", "bottom", "token biases"], "curve"),
    "mean-output": ("RaSTEER", ["mean output"], "curve"),
    "restricted": ("steered", ["unsteered", "unsteered, candidates only", "steered, candidates only"], ""),
    "transfer": ("steered", ["unsteered"], "templates"),
    "fitted-transfer": ("fitted on mixed", ["unsteered", "fitted on parentheses"], "templates"),
    "verdicts": ("rescue", ["culprits", "random heads' rescue", "false alarm: wrong answer", "false alarm: prose"], ""),
    "guard": ("guarded", ["unsteered", "always steered"], ""),
    "baselines": ("RaSTEER", ["unsteered", "token biases", "few-shot", "steering vector", "LoRA"], "templates"),
}
OPENINGS = {"yes": "Yes: ", "no": "No: ", "cannot tell": "Cannot tell whether "}


def table_of(accuracy, n, layout=""):
    extras = {"curve": [{"top_k": k, "scale": 1.5} for k in (0, 5, 20)], "": [{}]}
    extras["templates"] = [{"template": name} for name in TEMPLATES]
    rows = []
    for series, own in accuracy.items():
        for extra in extras[layout]:
            share = 0.5 if extra.get("top_k") == 0 else own
            low, high = wilson(share, n)
            cell = {"accuracy": share, "low": low, "high": high, "n": n}
            rows += [{"series": series, **extra, "subtask": name, **cell} for name in "ab"]
    return pd.DataFrame(rows)


def answer(name, share, n, **others):
    ours, rivals, layout = SHAPES[name]
    table = table_of(dict.fromkeys(rivals, 0.5) | {ours: share} | others, n, layout)
    details = {"faithfulness": pd.DataFrame({"heads": [0, 4], "faithfulness": [0, 1]})}
    return EXPERIMENTS[name].answer(Finding(table, details, provenance={"task": TEMPLATES[0]}))


def test_the_interval_of_a_difference_covers_the_truth():
    random = np.random.RandomState(0)
    truths = np.array([[0.98, 0.9, 0.5, 0.02], [0.98, 0.6, 0.3, 0.05]])
    covered = []
    for shares in random.binomial(50, truths, (1000, 2, 4)) / 50:
        lead = lead_of(*(mean_of([Estimate(share, *wilson(share, 50)) for share in side]) for side in shares))
        covered.append(lead.low <= truths[0].mean() - truths[1].mean() <= lead.high)
    assert 0.94 < np.mean(covered) < 0.99


def test_no_needs_enough_prompts_to_rule_a_lead_out():
    equal = {n: Estimate(0.5, *wilson(0.5, n)) for n in (50, 5000)}
    assert [is_ahead(estimate, estimate) for estimate in equal.values()] == ["cannot tell", "no"]


def test_every_experiment_is_under_one_question_and_is_tried_here():
    assert sorted(name for names in QUESTIONS.values() for name in names) == sorted([*EXPERIMENTS, HUMANEVAL])
    assert len(QUESTIONS) <= 5 and max(map(len, QUESTIONS.values())) <= 5
    assert {*SHAPES, "random-network", "few-heads"} == set(EXPERIMENTS)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("share", "n", "reply"), [(0.8, 200, "yes"), (0.5, 5000, "no"), (0.8, 3, "cannot tell")])
@pytest.mark.slow
def test_the_answer_follows_the_numbers_and_their_intervals(name, share, n, reply):
    found = answer(name, share, n)
    assert found.answer == reply
    assert found.sentence.startswith(OPENINGS[reply]) and "%" not in found.headline
    assert f"{share:.1%}" in found.numbers and "95% interval" in found.numbers
    printed = [
        text for trace in finding_charts(found.table, found.details, "")[-1].figure.data for text in trace.text or ()
    ]
    assert f" {share:.1%}" in printed


@pytest.mark.parametrize(
    ("trained", "untrained", "reply"), [(14, 0, "yes"), (6, 1, "cannot tell"), (6, 7, "no"), (0, 0, "cannot tell")]
)
def test_training_matters_only_if_the_counts_differ_by_more_than_chance(trained, untrained, reply):
    counts = {"network": ["trained"] * 2 + ["random weights"] * 2, "generality": [0, 1] * 2}
    counts |= {"heads": [100, trained, 100, untrained], "neurons": [900, 115, 900, 121]}
    found = EXPERIMENTS["random-network"].answer(
        Finding(table_of({"trained": 0.5}, 50), {"generality": pd.DataFrame(counts)})
    )
    assert found.answer == reply and "An untrained network has as many reliable neurons" in found.numbers


@pytest.mark.parametrize(
    ("unlimited", "limited", "reply"),
    [(0.9, 0.9, "yes"), (0.9, 0.7, "no"), (0.9, 0.87, "cannot tell"), (0.5, 0.5, "cannot tell")],
)
def test_few_heads_are_enough_only_where_the_fit_gains(unlimited, limited, reply):
    table = table_of({"unsteered": 0.5, "no limit": unlimited, "some": limited, "fewest": 0.5}, 150)
    found = EXPERIMENTS["few-heads"].answer(Finding(table.assign(heads=np.repeat([0, 136, 30, 9], 2))))
    assert found.answer == reply and ("30 heads" in found.headline) == (reply == "yes")


@pytest.mark.parametrize(("steered", "opening"), [(0.1, "Yes"), (0.3, "Cannot"), (0.5, "No"), (None, "Cannot")])
def test_humaneval_says_whether_the_plan_harms(steered, opening):
    rates = {"unsteered": 0.3} | ({"steered": steered} if steered else {})
    rows = [(run, rate, *wilson(rate, 164), 164) for run, rate in rates.items()]
    headline, numbers = humaneval.answer(pd.DataFrame(rows, columns=["run", "pass@1", "low", "high", "problems"]))
    assert headline.startswith(opening) and "164 problems: unsteered 30.0%" in numbers


def test_a_simple_fix_that_does_better_is_named():
    assert "worse than “token biases”" in answer("baselines", 0.7, 200, **{"token biases": 0.9}).headline
    assert "Token biases alone do better still" in answer("controls", 0.7, 200, **{"token biases": 0.9}).numbers


def test_more_values_of_k_do_not_narrow_an_interval_and_lucky_draws_widen_it():
    curve = table_of({"random": 0.5}, 50, "curve")
    assert series_means(curve)["random"] == pytest.approx(series_means(table_of({"random": 0.5}, 50))["random"])
    assert series_means(curve.assign(highest_draw=0.9))["random"].high > 0.75 > series_means(curve)["random"].high


@pytest.mark.parametrize("name", SHAPES)
def test_series_differ_in_colour_and_keep_it_from_figure_to_figure(name):
    found = answer(name, 0.8, 50)
    whole, means = (chart.figure for chart in finding_charts(found.table, found.details, found.measure))
    colours = {trace.name: trace.marker.color or trace.line.color for trace in whole.data if trace.name}
    assert len(set(colours.values())) == found.table["series"].nunique()
    for label, colour in zip(means.data[0].y, means.data[0].marker.color, strict=True):
        assert colours.get(label.replace("<br>", " "), colour) == colour


def test_private_words_stay_in_the_data_and_off_the_screen():
    found = answer("controls", 0.8, 50)
    figures = [chart.figure.to_json() for chart in finding_charts(found.table, found.details, found.measure)]
    counts = pd.DataFrame({"generality": [1], "figure": ["Heads with generality 1"]})
    shown = " ".join([found.sentence, plain_table(found.table).to_csv(), plain_table(counts).to_csv()])
    assert "bottom" in set(found.table["series"]) and not any('"name":"bottom"' in figure for figure in figures)
    assert not any(word in shown for word in ("bottom", "generality", "top_k", "×"))


def test_notes_give_the_counts_that_were_used(tiny, small_grids, monkeypatch):
    study = Study(tiny(), small_task(2))
    setup = setup_of(study)
    monkeypatch.setattr(search, "QUICK", search.Effort((0, 60), (2.0,), 3, 4, draws=1, patched_prompts=12))
    notes = " ".join(study.experiment("mean-output", quick=True).notes)
    assert "last position of 8 training prompts" in notes and "only 12 heads" in notes
    assert "the 12 most reliable heads multiplied by 2" in Trial(setup, search.QUICK, Scoring()).plan()[1]
    how, *skipped = patched_heads(setup, 12, each_position=False).notes
    assert "12" not in how and skipped and all("wrong on the 2 train prompts tried" in note for note in skipped)
