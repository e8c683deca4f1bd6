"""Splits and samples do not depend on a file's order, and leak no mirror."""

from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

from rasteer_core import Study
from rasteer_core.analyses.common.pairs import UnsuitableTaskError
from rasteer_core.dashboard.state import uploads
from rasteer_core.engine import forward
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.study import setup_of
from rasteer_core.tasks.encoding import encode_task
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import SPLITS
from tests.tasks import DATA
from tests.tiny import given, make_tokenizer

SORTED = pd.read_csv(DATA / "sorted.csv")
KINDS = pd.read_csv(DATA / "bracket-kinds.csv")
BY_ANSWER = KINDS.drop(columns="subtask").sort_values("answer", kind="stable")


def encoded(task):
    plain = make_tokenizer()
    return encode_task(task, Tokenizer(plain, 1024, len(plain)), bos=True)


def leaks(task):
    split_of = {row.prompt: row.split for row in task.examples}
    return [row for row in task.examples if row.counterfactual and split_of.get(row.counterfactual[0]) != row.split]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "rows", [KINDS, BY_ANSWER, KINDS.assign(split=["train"] * 100 + ["test"] * (len(KINDS) - 100))]
)
def test_a_row_and_its_mirror_share_a_split(rows, seed):
    task = load_task(rows, seed)
    assert leaks(task) == []
    assert all(len(task.split(split)) > 0.15 * len(rows) for split in SPLITS)
    assert load_task(rows[::-1], seed).by_prompt == task.by_prompt


def test_a_mirror_that_names_no_counterfactual_itself_stays_too():
    assert leaks(load_task(KINDS.assign(counterfactual=KINDS["counterfactual"].where(KINDS["answer"] == "]")))) == []


def splits_of(rows):
    return [row.split for row in load_task(rows).examples]


def test_other_files_keep_their_splits():
    """The fingerprints are those of the last release."""
    assert [load_task(DATA / name).fingerprint for name in ("sorted.csv", "verbs.csv")] == [
        "a30e16cf8a7fd5e0",
        "445c9439002b665c",
    ]
    unlinked = splits_of(KINDS.drop(columns="counterfactual"))
    assert splits_of(KINDS.assign(counterfactual=KINDS["counterfactual"] + " ")) == unlinked
    baseline = KINDS.assign(counterfactual=KINDS["prompt"][unlinked.index("train")])
    assert splits_of(baseline) == unlinked
    assert "has a training prompt as its counterfactual" in load_task(baseline).notes[-1]


@pytest.mark.slow
def test_a_sample_is_the_same_balanced_rows_in_any_order_and_as_an_upload():
    tasks = [load_task(rows) for rows in (SORTED, SORTED[::-1], SORTED.sample(frac=1, random_state=0))]
    tasks.append(uploads.find_task(uploads.keep_upload(tasks[0])))
    samples = []
    for task in tasks:
        rows = encoded(task)
        for chosen in (rows.sample("train", 32), rows.split("train", 32)):
            samples.append({task.examples[row.example] for row in chosen})
    assert all(sample == samples[0] for sample in samples)
    assert sum(row.answer == " is" for row in samples[0]) == 16
    assert {row.factors for row in samples[0]} == {row.factors for row in tasks[0].examples}


@pytest.mark.parametrize("name", ["parentheses", "agreement", "ioi"])
@pytest.mark.slow
def test_a_built_in_task_s_sample_is_still_its_first_rows(name):
    task = load_task(name)
    first = [place for place, row in enumerate(task.examples) if row.split == "dev"]
    wanted = {place for sub in task.subtasks for place in [p for p in first if task.examples[p].subtask == sub][:5]}
    rows = encoded(task)
    assert {row.example for row in rows.sample("dev", len(wanted))} == wanted
    assert {row.example for row in rows.split("dev", 5)} == wanted


@pytest.mark.slow
def test_the_mechanism_is_the_same_in_any_order(tiny, monkeypatch):
    monkeypatch.setattr("rasteer_core.study._MOST_SCANNED_UNASKED", 0)
    orders = (SORTED, SORTED[::-1], SORTED.sample(frac=1, random_state=0))
    first, *others = (Study(tiny(), rows).mechanism(answers=[" are", " is"], by="attractor").table for rows in orders)
    for table in others:
        pd.testing.assert_frame_equal(table, first, atol=1e-4)


@pytest.mark.parametrize(
    ("split", "run"),
    [
        ("train", lambda study: study.effects(prompts=8)),
        ("train", lambda study: study.circuit(prompts=8, steps=1)),
        ("test", lambda study: study.ablate(["L1H1"], prompts=8)),
        ("test", lambda study: study.sweep(top_k=[1], scale=2, quick=True)),
    ],
    ids=["effects", "circuit", "ablate", "quick"],
)
def test_both_answers_of_a_file_sorted_by_answer_reach_the_model(tiny, small_grids, monkeypatch, split, run):
    rows = SORTED[:120].sort_values("answer", kind="stable")
    study = Study(tiny(), rows.assign(counterfactual=rows["prompt"].str.replace("The", "She")))
    setup = setup_of(study)
    answer_of = {row.prompt: row.right for row in setup.encoded.split(split)}
    seen = set()
    pack = forward.pack_tree
    monkeypatch.setattr(forward, "pack_tree", lambda prompts, *rest: seen.update(prompts) or pack(prompts, *rest))
    monkeypatch.setattr("rasteer_core.study.space_advice", lambda _: given([]))
    with suppress(UnsuitableTaskError):  # a random model may not follow the counterfactuals
        run(study)
    first, second = Counter(answer_of[prompt] for prompt in seen & answer_of.keys()).values()
    assert first == second and first + second < len(answer_of)


@pytest.mark.slow
def test_a_column_without_the_subtask_s_role_is_still_a_factor(tiny):
    rows = KINDS[:24].rename(columns={"subtask": "Sub-task"})
    study = Study(tiny(), rows, columns="subtask=")
    assert list(study.evaluate().before) == ["all"]
    assert sorted(study.evaluate(by="subtask").before) == ["round", "square"]
    assert "square" in study.inspect("L1H1", by="subtask").table.to_string()
