"""Plans and their file."""

import contextlib
import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from rasteer_core import Plan, RasteerError
from tests.reference import Reference
from tests.tiny import CONFIGS, PROMPT, SCALES

GOOD = '{"format": 1, "model": "openai-community/gpt2", "scales": {"L9H10": 1.5, "L6N705": 1.2}}'
names = st.builds("L{}{}{}".format, st.integers(0, 99), st.sampled_from("HN"), st.integers(0, 9999))
anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(names | st.text(), inner),
    max_leaves=5,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_documented_file_loads(tmp_path, encoding):
    (tmp_path / "plan.json").write_text(GOOD.replace("1,", "1.0,").replace(", ", ",\r\n"), encoding=encoding)
    assert Plan.load(tmp_path / "plan.json") == Plan("openai-community/gpt2", {"L9H10": 1.5, "L6N705": 1.2})


@given(st.text(), st.dictionaries(names, st.floats(0, 100)))
@pytest.mark.slow
def test_round_trip(model, scales):
    assert Plan.from_json(Plan(model, scales).to_json()) == Plan(model, scales)


@given(
    anything
    | st.fixed_dictionaries({"format": st.just(1) | anything, "model": st.text() | anything, "scales": anything})
)
@pytest.mark.slow
def test_any_json_gives_a_sound_plan_or_a_message(value):
    with contextlib.suppress(RasteerError):
        assert all(0 <= scale <= 100 for scale in Plan.from_json(json.dumps(value)).scales.values())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 4', "format 4"),
        ('"format": 1', '"format": true', 'no valid "format"'),
        ('"scales"', '"scale"', 'no valid "scales"'),
        ("1.5", "NaN", "from 0 to 100"),
        ("1.5", "-1", "from 0 to 100"),
        ("1.5", '"1.5"', "must be a number"),
        ("L6N705", "l9h10", "twice"),
        ("L6N705", "L9H10", "twice"),
        ("L6N705", "head 3", "not a component"),
        ("}}", "", "not valid JSON"),
    ],
)
def test_malformed_plans_name_the_cause(old, new, words):
    with pytest.raises(RasteerError, match=words):
        Plan.from_json(GOOD.replace(old, new))


def test_a_plan_cannot_be_changed_after_it_is_made():
    scales = {"L0H0": 2}
    plan = Plan("m", scales)
    scales["L0H0"] = 3
    assert plan.scales["L0H0"] == 2
    with pytest.raises(TypeError):
        plan.scales["L0H0"] = 3


def hooks_on(model):
    return sum(len(module._forward_pre_hooks) + len(module._forward_hooks) for module in model.modules())


def test_applied_to_steers_generation_and_leaves_nothing_behind_after_an_exception(tiny):
    reference, plan = Reference(tiny()), Plan(str(tiny()), SCALES)
    model, tokens = reference.model, reference.encode(PROMPT)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    expected, hooks = reference.greedy(tokens, 5, SCALES), hooks_on(model)
    with pytest.raises(KeyError), plan.applied_to(model) as steered:
        added = steered.generate(torch.tensor([tokens]), max_new_tokens=5, do_sample=False)[0, len(tokens) :]
        raise KeyError
    assert added.tolist() == expected != reference.greedy(tokens, 5)
    assert hooks_on(model) == hooks
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_applied_to_refuses_another_shape(tiny):
    config = CONFIGS["gpt2"]()
    config.n_layer = 4
    deeper, plan = transformers.GPT2LMHeadModel(config), Plan(str(tiny()), SCALES)
    gone = Plan("/gone", SCALES, {"model": "/gone", "outline": "GPT-2, 3 layers of 4 heads and 48 neurons"})
    for own, model, words in [
        (plan, deeper, r"another shape \(GPT-2, 4 layers"),
        (gone, deeper, "another shape"),
        (plan, Reference(tiny("pythia")).model, r"another shape \(Pythia, 3 layers"),
        (Plan("/gone", {"L0H0": 2, "L4H0": 2}), deeper, "L4H0 does not exist"),
        (plan, "gpt2", "Expected a transformers model, not str"),
    ]:
        with pytest.raises(RasteerError, match=words), own.applied_to(model):
            pytest.fail("the block ran")
    assert hooks_on(deeper) == 0


def test_a_misspelt_key_is_refused_in_format_2_and_scales_may_be_left_out():
    assert Plan.from_json('{"format": 2, "model": "m", "biases": {")": 1}}').biases == {")": 1}
    with pytest.raises(RasteerError, match="unknown key 'bias'"):
        Plan.from_json('{"format": 2, "model": "m", "scales": {}, "bias": {")": 1}}')
    assert Plan.from_json('{"format": 1, "model": "m", "scales": {"L0H0": 2}, "note": ""}').scales == {"L0H0": 2}
