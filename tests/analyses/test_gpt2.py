"""The values that the method must give on the real GPT-2 Small, over whole tasks."""

import pytest

from rasteer_core import Scoring, Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.analyses.explain.grouping import group_parts
from rasteer_core.analyses.mechanism.mechanism import mechanism
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.steer.evaluation import opening_example
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import paper_template
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import Task

pytestmark = [pytest.mark.real, pytest.mark.reproduction]
GPT2 = "openai-community/gpt2"
ONE_PROMPT = 1.01 / 150


@pytest.fixture(scope="module")
def gpt2(gpt2_cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RASTEER_CACHE", str(gpt2_cache))
        return Study(GPT2)


@pytest.fixture(autouse=True)
def shared_cache(cache_folder, gpt2_cache, gpt2, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(gpt2_cache))


def test_the_scan(rasteer, gpt2):
    components = rasteer("scan", GPT2)["components"]
    heads, neurons = ([each for each in components if each["kind"] == kind] for kind in ("head", "neuron"))
    assert [sum(each["generality"] == level for each in heads) for level in (1, 2, 3, 4)] == [12, 2, 0, 0]
    assert len(neurons) == 268
    assert [sum(each["generality"] == level for each in neurons) for level in (1, 2)] == [115, 0]
    assert heads[0]["accuracy"] == {"1-paren": 1, "2-paren": 1, "3-paren": 0, "4-paren": 0}
    assert (heads[0]["precision"], heads[0]["recall"]) == pytest.approx((0.699, 1), abs=1e-3)
    assert [each["name"] for each in heads[:5]] == ["L9H10", "L10H5", "L8H2", "L6H3", "L8H5"]
    assert [each["f1"] for each in heads[:5]] == pytest.approx([0.812, 0.729, 0.611, 0.608, 0.564], abs=1e-3)
    assert gpt2.scan().rank(Scoring(gate=False)).generality_counts["heads"][1:].tolist() == [105, 15, 0, 0]


@pytest.mark.parametrize(
    ("k", "scale", "after"),
    [
        (2, 1.5, [1, 1, 0.907, 0]),
        (5, 1.5, [1, 1, 0.98, 0]),
        (20, 1.5, [1, 0.993, 0.987, 0]),
        (60, 2, [1, 0.933, 0.867, 0.007]),
    ],
)
def test_steered_accuracy(rasteer, k, scale, after):
    found = rasteer("steer", GPT2, "--top-k", k, "--scale", scale, "--no-controls")
    assert list(found["before"].values()) == pytest.approx([1, 1, 0.54, 0], abs=ONE_PROMPT)
    assert list(found["after"].values()) == pytest.approx(after, abs=ONE_PROMPT)


@pytest.mark.parametrize(
    ("depth", "rival", "sums"),
    [
        (3, "))", [-0.181, 0.009, -1.339, 1.018, 1.413, -0.037, -1.245]),
        (4, ")))", [-1.714, -0.360, -1.038, 0.272, 0.380, -0.067, -0.900]),
    ],
)
def test_parts_by_tag(gpt2, depth, rival, sums):
    found, ranking = gpt2.explain(paper_template(depth, 527)), gpt2.scan().rank()
    heads = [
        sum(found.part(h) for h in ranking.of_kind("heads") if ranking.tag(h) == tag)
        for tag in ("sound", "specialist", "unreliable")
    ]
    assert found.rival == rival
    assert [found.margin, *heads, found.neurons.sum(), found.embedding, found.biases] == pytest.approx(sums, abs=1.5e-3)
    assert sum(group_parts(found, setup_of(gpt2).task, gpt2.scan(), None).groups.values()) == pytest.approx(
        found.margin, abs=1e-3
    )


def test_the_opening_prompt_is_found(gpt2):
    assert opening_example(setup_of(gpt2)).compute().prompt == paper_template(3, 527)


def test_the_guard_sees_too_few_closers_coming_and_leaves_a_sound_line(gpt2):
    plan = gpt2.scan().rank().top(5, 1.5)
    short = gpt2.generate(paper_template(4, 527), plan, max_new_tokens=3, guard=True)
    assert short.unsteered_text.startswith(")))\n")
    assert (short.unsteered_balanced, short.guarded_steps[0]) == (False, 0)
    sound = gpt2.generate(paper_template(2, 527), plan, max_new_tokens=3, guard=True)
    assert (sound.text, sound.guarded_steps) == (sound.unsteered_text, [])


def test_the_verdicts(rasteer):
    three, four = (rasteer("explain", GPT2, "--prompt", paper_template(depth, 527)) for depth in (3, 4))
    assert (three["verdict"], three["rescue"]) == ("overshadowed", {"top_k": 5, "scale": 1.5})
    assert three["line"] == {"text": ")));", "balanced": True}
    assert (three["outcome"], four["outcome"], three["culprits"]) == ("late", "wrong", ["L1H10", "L5H5"])
    assert "L9H10, L10H5, L8H2, L6H3 and L8H5, which rank highest over the whole task" in three["sentence"]
    assert "closes every bracket at once. That acts mostly through later MLPs" in three["sentence"]
    assert three["rescue_path"]["own"] < 0 < three["rescue_path"]["later MLPs"]
    assert (four["verdict"], four["rescue"], four["culprits"]) == ("no reliable support", None, [])
    assert not four["line"]["balanced"]


@pytest.mark.parametrize("task", ["parentheses", "deep-parentheses"])
def test_five_brackets_are_explained_at_the_token_that_closes_most(gpt2, task):
    setup = setup_of(gpt2).on_task(load_task(task))
    prompt = "print(str(str(str(str(42" if task == "parentheses" else setup.task.split("test")[0].prompt
    found = explain(setup, Ask(prompt)).compute()
    assert (found.answer, found.is_right, found.expected, found.rival) == (")))))", False, "))))", found.predicted)
    assert found.margin < 0
    if task == "parentheses":
        assert list(group_parts(found, setup.task, gpt2.scan(), None).groups)[:2] == ["Heads", "MLPs"]


def test_patching_leads_only_where_the_counterfactuals_matter(gpt2):
    ignored, noticed = gpt2.effects(prompts=8), Study(GPT2, "ioi").effects(prompts=8)
    assert (ignored.available[0], noticed.available[0]) == ("sensitivity", "patching")
    assert "barely tells" in ignored.sentence
    assert noticed.margin > 2 > -2 > noticed.counterfactual_margin
    real = noticed.confirmed.set_index("name")["real_patching"].filter(like="H")
    assert f"{real.idxmax()} does most for the right answer ({real.max():+.2f})" in noticed.sentence


def test_separation_and_prior(rasteer, gpt2):
    pairs = rasteer("mechanism", GPT2)["pairs"]
    figures = ("separation", "prior", "auc", "accuracy", "accuracy_without_prior")
    assert [[pair[name] for name in figures] for pair in pairs] == [
        pytest.approx(expected, abs=0.007)
        for expected in ([3.43, -1.26, 1, 1, 1], [0.99, -0.96, 0.999, 0.77, 0.993], [0.26, -1.85, 0.848, 0.5, 0.763])
    ]
    assert [pair["finding"] for pair in pairs] == ["separates", "outweighed", "outweighed"]
    parts = [{part["name"]: part for part in pair["parts"]} for pair in pairs]
    assert [each["embedding and biases"]["prior"] for each in parts] == pytest.approx([-3.85, -1.27, -0.96], abs=0.01)
    assert [parts[1]["MLP10"][name] for name in figures[:2]] == pytest.approx([0.28, 0.81], abs=0.01)
    left = {"L9H10": [2.17, 0.88, 0.21], "L10H3": [2.29, 0.87, 0.24], "L8H0": [3.49, 1.08, 0.17]}
    for name, separations in left.items():
        lost = [whole - rest for whole, rest in zip([3.42, 0.99, 0.25], separations, strict=True)]
        assert [each[name]["real_carries"] for each in parts] == pytest.approx(lost, abs=0.015)
    assert [parts[0][name]["does"] for name in ("L8H0", "L9H10", "L6H3")] == [
        "rises with depth, towards ))))₄",
        "tells depth 1 from the rest",
        "about the same on every prompt",
    ]


def test_the_closers_expected_follow_the_depth_and_flatten_out():
    counting = survey(setup_of(Study(GPT2, "counting"))).compute()
    expected = counting.curve_of(counting.answer_by_level, "depth").mean[:, 0]
    assert expected == pytest.approx([1.0, 1.5, 1.8, 1.9], abs=0.12)


def test_plain_nested_calls_have_no_small_circuit():
    rows = [row for row in load_task("counting").examples if row.subtask in ("2-paren", "3-paren")]
    circuit = Study(GPT2, Task("nested", tuple(row for row in rows if "," not in row.prompt))).circuit()
    kept = circuit.curve.set_index("edges")["faithfulness"]
    assert kept[[65, 325, 650, 1625, 3249]].tolist() == pytest.approx([0, 0.21, 0.44, 0.67, 0.81], abs=0.15)
    largest = circuit.table.head(4)
    assert set(largest["source"]) == {"embed", "L9H10", "L10H3", "MLP8"}
    assert largest["score"].iloc[0] == pytest.approx(2.3, abs=0.2)


def test_the_top_five_move_the_prior(gpt2):
    setup = setup_of(gpt2)
    steered = mechanism(setup, setup.intervention_of(gpt2.scan().rank().top(5, 1.5))).compute()
    assert [*steered.pairs[1][2:4], *steered.pairs[2][2:4]] == pytest.approx([1.04, -0.32, 0.25, -2.06], abs=0.007)
    assert "mostly changes the prior" in steered.sentence
