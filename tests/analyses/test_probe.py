"""Probes, against plain transformers and a plain solver, and their findings on tasks whose truth is known."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.probe import labels
from rasteer_core.analyses.probe.finding import Score, finding_of
from rasteer_core.analyses.probe.passes import probing
from rasteer_core.engine.weights import loaded_weights
from rasteer_core.method.intervals import is_significant
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Example, Task
from tests.reference import Reference
from tests.tiny import count_like, small_task

SPLITS = ["train", "train", "dev", "test"]


def task_of(prompt, answers=(")", "))"), rows=96):
    """`prompt` makes a text from a row's number and its answer's place."""
    examples = []
    for n in range(rows):
        place = n % len(answers)
        split = SPLITS[n // len(answers) % 4]
        factors = (("kind", "ab"[place % 2]), ("last", n // 8 % 2))
        examples.append(Example(prompt(n, place), answers[place], "all", split, factors=factors))
    return Task("t", tuple(examples))


def by_name(n, place):
    return f"{'fg'[place % 2]}({100 + n}{'xy'[n // 8 % 2]}"


@pytest.fixture
def no_room(monkeypatch):
    def refuse(*_):
        raise RasteerError("It needs more memory.")

    monkeypatch.setattr(probing, "place", refuse)


def plain_probe(features, classes, splits):
    """Newton's method on two classes, where a softmax with a ridge r is a logistic regression with r / 2."""
    train, dev, test = (splits == name for name in ("train", "dev", "test"))
    inputs = np.column_stack([(features - features[train].mean(0)) / features[train].std(0), np.ones(len(features))])
    weights = 0.5 / np.bincount(classes[train])[classes[train]]
    tried = []
    for ridge in probing.RIDGES:
        penalty = np.diag([ridge] * features.shape[1] + [0])
        coefficients = np.zeros(inputs.shape[1])
        for _ in range(30):
            shares = 1 / (1 + np.exp(-inputs[train] @ coefficients))
            gradient = inputs[train].T @ (weights * (shares - classes[train])) + penalty @ coefficients
            curvature = inputs[train].T * weights * shares * (1 - shares) @ inputs[train] + penalty
            coefficients -= np.linalg.solve(curvature, gradient)
        right = (inputs @ coefficients > 0) == classes
        tried.append([np.mean([right[split & (classes == each)].mean() for each in (0, 1)]) for split in (dev, test)])
    return max(tried, key=lambda both: both[0])[1]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.slow
def test_every_figure_equals_naive(tiny, no_room, name):
    whole = task_of(lambda n, place: f"{'fgh'[(place + n // 32) % 3]}({n * 7}", rows=128)
    # The classes are unequal, so a plain mean would differ.
    task = replace(whole, examples=tuple(row for n, row in enumerate(whole.examples) if n % 2 or n < 88))
    found = Study(tiny(name), task).probe()
    reference = Reference(tiny(name))
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(name))
    streams = []
    for block in model.transformer.h if name == "gpt2" else model.model.layers:
        block.register_forward_hook(lambda _, __, output: streams.append(output[0].reshape(-1, 32)[-1].double()))
    with torch.no_grad():
        logits = np.array([model(torch.tensor([reference.encode(row.prompt)])).logits[0, -1] for row in task.examples])
    states = torch.stack(streams).reshape(len(task.examples), 3, 32).numpy()
    states = states - states.mean(2, keepdims=True) if name == "gpt2" else states
    states /= np.linalg.norm(states, axis=2, keepdims=True)
    classes = np.array([row.answer == "))" for row in task.examples], dtype=int)
    splits = np.array([row.split for row in task.examples])
    expected = [plain_probe(states[:, layer], classes, splits) for layer in range(3)]
    assert found.table["accuracy"].tolist() == pytest.approx(expected)
    logits = logits[:, [reference.encode(text, bos=False)[0] for text in task.answers]].astype(float)
    right = logits.argmax(1) == classes
    assert found.by_class["output"].tolist() == [right[(splits == "test") & (classes == c)].mean() for c in (0, 1)]
    assert found.reweighted == pytest.approx(plain_probe(logits, classes, splits))
    lengths = np.array([[len(row.prompt)] for row in task.examples], dtype=float)
    assert found.length == pytest.approx(plain_probe(lengths, classes, splits))


@pytest.mark.slow
def test_length_confounds_the_papers_template_and_the_untrained_copy_is_freed(rasteer, tiny, task_file):
    found = rasteer("probe", tiny(), "--task", task_file)
    assert (found["finding"], found["length"]) == ("confounded", 1)
    assert "the prompt's length alone (100%)" in found["sentence"]
    assert [list(row) for row in found["layers"]] == [["layer", "accuracy", "low", "high", "untrained"]] * 3
    assert all(row["untrained"] > 0.25 for row in found["layers"])
    assert not any(weights.random_seed is not None for weights in loaded_weights())


@pytest.mark.slow
def test_what_an_untrained_copy_shows_too_is_confounded(tiny):
    found = Study(tiny(), task_of(by_name)).probe(by="last")
    assert (found.finding, found.length, found.table["accuracy"].min()) == ("confounded", 0.5, 1)
    assert "does not beat an untrained copy (100%)" in found.sentence
    assert "48 training prompts" in found.procedure() and "randomly initialised" in found.procedure()
    assert found.plot().data and found.charts()["layers"]().data["output"].iloc[0] == found.output


@pytest.mark.parametrize(("lean", "finding", "output"), [(-9, "read well", 1), (99, "read badly", 0.5)])
@pytest.mark.slow
def test_the_output_reads_it_well_or_badly(tiny, no_room, monkeypatch, lean, finding, output):
    count_like(monkeypatch, tiny(), lambda text: lean + 20 * ("g" in text))
    study = Study(tiny(), task_of(lambda n, place: f"{100 + n}({'fg'[place]}"))
    for by in (None, "kind"):
        found = study.probe(by=by)
        assert (found.finding, found.output, found.reweighted) == (finding, output, 1)
    assert found.table["untrained"].isna().all() and "does not fit" in found.notes[0]
    assert "randomly initialised" not in found.procedure() and found.plot().data


def test_a_factor_that_is_not_the_answer_is_not_blamed_on_the_output(tiny, no_room):
    assert "the task does not ask for it" in Study(tiny(), task_of(by_name)).probe(by="last").sentence


@pytest.mark.slow
def test_shuffled_labels_are_not_readable(tiny):
    rows = small_task(24).examples
    answers = random.Random(0).sample([row.answer for row in rows], len(rows))
    shuffled = tuple(replace(row, answer=text, subtask="all") for row, text in zip(rows, answers, strict=True))
    found = Study(tiny(), Task("t", shuffled)).probe()
    assert found.finding == "not readable" and "chance is 25%" in found.sentence


@pytest.mark.slow
def test_answers_that_begin_alike_are_told_apart_by_their_later_tokens(tiny, no_room):
    task = task_of(by_name, ("x", "x:", "y:"))
    setup = setup_of(Study(tiny(), task))
    sample = labels.labelled_sample(setup, None)
    reference = Reference(tiny())
    x, colon, y = (reference.encode(text, bos=False)[0] for text in "x:y")
    found = probing._log_probabilities(setup.runner, sample._replace(rows=sample.rows[:1]), [(x,), (x, colon), (y,)])
    first, then = (reference.logits([*sample.rows[0].prompt, *fed]).softmax(-1) for fed in ((), (x,)))
    expected = [first[x] * (1 - then[colon]), first[x] * then[colon], first[y]]
    assert np.exp(found[0]) == pytest.approx(np.array(expected), rel=1e-3)
    assert Study(tiny(), task).probe().by_class["class"].tolist() == ["x", "x:", "y:"]


def test_too_few_rows_are_refused_with_the_number_needed_and_rare_classes_are_left_out(tiny, no_room):
    with pytest.raises(RasteerError, match=r"8 train, 2 dev and 6 test rows each. Here «\)» has 4, 2 and 2"):
        Study(tiny(), task_of(by_name, rows=16)).probe()
    with pytest.raises(RasteerError, match="one of kind, last, subtask"):
        Study(tiny(), task_of(by_name)).probe(by="colour")
    with_a_rare_one = Task("t", (*task_of(by_name).examples, Example("h(1", "x", "all", "train")))
    assert Study(tiny(), with_a_rare_one).probe().notes[0].startswith("1 row left out, with «x»")


@pytest.mark.slow
def test_a_large_sorted_file_gives_a_bounded_and_balanced_sample(tiny):
    rows = [{"prompt": f"f({n}", "answer": "x", "side": "ab"[n < 600], "split": SPLITS[n % 4]} for n in range(3000)]
    samples = []
    for order in (rows, rows[::-1]):
        setup = setup_of(Study(tiny(), order))
        sample = labels.labelled_sample(setup, "side")
        assert np.bincount(sample.classes).tolist() == [sum(labels.MOST_ROWS.values()) // 2] * 2
        samples.append([row.prompt for row in sample.rows])
    assert samples[0] == samples[1]


def test_another_files_factor_is_not_read_from_the_cache(tiny, no_room):
    task = task_of(by_name)
    renamed = tuple(replace(row, factors=(("kind", "cd"[n // 8 % 2]),)) for n, row in enumerate(task.examples))
    found = [Study(tiny(), each).probe(by="kind") for each in (task, replace(task, examples=renamed))]
    assert [each.by_class["class"].tolist() for each in found] == [["a", "b"], ["c", "d"]]


def test_with_equal_classes_the_paired_test_is_the_sign_test():
    classes = np.arange(40) % 2
    for fixed, broken in [(5, 0), (6, 0), (7, 1), (8, 1), (14, 5), (15, 5)]:
        one = Score(np.arange(40) < fixed, classes)
        other = Score(np.arange(40) >= 40 - broken, classes)
        assert one.beats(other) == is_significant(fixed, broken) and not other.beats(one)


def test_noise_is_seldom_given_a_finding_however_unequal_the_classes():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [150, 50, 8])
    draws = [[Score(rng.integers(3, size=208) == classes, classes) for _ in range(3)] for _ in range(400)]
    assert np.mean([finding_of(best, [length], output) != "not readable" for best, length, output in draws]) < 0.07
    assert not Score(classes == 0, classes).beats_chance


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_knows_the_depth_and_reads_it_badly():
    found = Study("openai-community/gpt2", "counting").probe()
    assert found.table["accuracy"][[0, 2, 5, 8, 11]].tolist() == pytest.approx([0.66, 0.86, 0.87, 0.92, 0.96], abs=0.02)
    assert [found.output, found.reweighted, found.length] == pytest.approx([0.49, 0.83, 0.34], abs=0.015)
    assert found.table["untrained"].max() == pytest.approx(0.62, abs=0.04)
    assert found.finding == "read badly"
