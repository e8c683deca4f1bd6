"""Parts, sources, sensitivity and pathways equal those of plain transformers."""

import re
import shutil

import numpy as np
import pytest

from rasteer_core import Plan, RasteerError, Scoring, Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.analyses.explain.figures import waterfall
from rasteer_core.analyses.explain.grouping import group_parts, waterfalls
from rasteer_core.analyses.explain.layer_lens import layer_lens
from rasteer_core.analyses.inspect.inspection import inspect
from rasteer_core.analyses.scan.activity import neuron_profile
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.components import Component
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from tests.reference import Reference, by_finite_difference
from tests.tiny import plan_for

PROMPT = "print(str(str(42"


@pytest.mark.parametrize("scales", [{}, {"L0H1": 2.5, "L2H3": 0, "L2N7": 3}])
def test_parts_sum_to_the_true_margin(pair, scales):
    study, reference = pair
    found = study.explain(PROMPT, Plan(setup_of(study).name, scales))
    logits, seen = reference.run(reference.encode(PROMPT), scales)
    expected = reference.tokenizer.convert_tokens_to_ids(")))")
    assert found.margin == pytest.approx(
        float(logits[-1, expected]) - np.delete(logits[-1].numpy(), expected).max(), abs=2e-4
    )
    assert found.rounding == 0
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=2e-4)
    assert found.running_margin["margin"].iloc[-1] == pytest.approx(found.margin, abs=2e-4)
    # Each part is that component's lens difference, over one divisor that all share, and any of its block's.
    names = ["L0H0", "L1H2", "L2H1", "L0N3", "L2N7"]
    lens = np.array([np.subtract(*reference.lens_logits(name, seen)[[expected, found.rival_id]]) for name in names])
    lens /= [reference.block_divisor(name, seen) for name in names]
    parts = np.array([found.part(Component.parse(name)) for name in names])
    np.testing.assert_allclose(parts, lens * (parts @ lens) / (lens @ lens), atol=1e-4)


@pytest.mark.slow
def test_in_bfloat16_arithmetic_rounding_is_a_part_of_its_own(tiny, family, tmp_path, monkeypatch):
    monkeypatch.setattr("rasteer_core.engine.models.arithmetic.is_fast_in_bfloat16", lambda _: True)
    monkeypatch.setattr("rasteer_core.engine.models.arithmetic.ALLOWED_SHIFT", 10)
    with pytest.warns(UserWarning, match="rounded to bfloat16"):
        found = Study(shutil.copytree(tiny(family), tmp_path / "model"), dtype="bfloat16").explain(PROMPT)
    assert found.provenance["dtype"] == found.provenance["arithmetic"] == "bfloat16"
    assert 0 < abs(found.rounding) < 0.3
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=1e-3)


def test_explain_never_starts_a_scan(study, setup):
    assert study.explain("f([g[1").verdict is None
    assert scan(setup).stored() is None


@pytest.mark.slow
def test_groups_and_their_members_sum_to_the_margin(study, setup):
    scoring, record = Scoring(accuracy_threshold=0.3), study.scan()
    plans = {"Unsteered": None, "Steered": record.rank().top(4)}
    groupings = {
        side: group_parts(study.explain(PROMPT, plan), setup.task, record, scoring) for side, plan in plans.items()
    }
    for group in groupings["Unsteered"].groups:
        data = waterfall(waterfalls(groupings, group), dict.fromkeys(groupings, ("a", "b"))).data
        for side, grouping in groupings.items():
            *parts, margin = data[data["side"] == side]["value"]
            assert sum(parts) == pytest.approx(margin, abs=1e-3) == grouping.explanation.margin


def test_a_close_look_equals_naive(pair):
    study, reference = pair
    setup, tokens = setup_of(study), reference.encode(PROMPT)
    found, seen = study.explain(PROMPT), reference.run(tokens)[1]
    head = inspect(setup, Component.parse("L1H2"), Ask(PROMPT)).compute()
    np.testing.assert_allclose(head.top["logit"], np.sort(reference.lens_logits("L1H2", seen))[::-1][:10], atol=1e-4)
    ablated = reference.logits(tokens, {"L1H2": 0})
    assert head.total_effect == pytest.approx(
        found.margin - float(ablated[found.subject_id] - ablated[found.rival_id]), abs=3e-4
    )
    pattern = reference.model(
        reference.model.dummy_inputs["input_ids"].new_tensor([tokens]), output_attentions=True
    ).attentions
    np.testing.assert_allclose(head.attention, pattern[1][0, 2], atol=1e-5)

    neuron = Component.parse("L2N5")
    profile = neuron_profile(setup, neuron, inspect(setup, neuron, Ask(PROMPT)).compute().candidates).compute()
    runs = [reference.run(reference.encode(e.prompt))[1] for e in setup.task.split("train") if e.subtask == "2-paren"]
    mean = np.mean([reference.lens_logits("L2N5", each)[setup.encoded.candidates] for each in runs], 0)
    np.testing.assert_allclose(profile[profile["subtask"] == "2-paren"]["logit"], mean, atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "expect", "words"),
    [
        ("", None, "empty"),
        ("x(" * 200, None, "context length of 160"),
        ("f(", "", "empty"),
        ("\ud800", None, "Unicode"),
    ],
)
def test_bad_prompts_are_refused_by_cause(study, prompt, expect, words):
    with pytest.raises(RasteerError, match=words):
        study.explain(prompt, expect=expect)


@pytest.mark.slow
def test_one_bos_or_none(tiny):
    assert (
        Study(tiny()).explain("<|endoftext|>f(1").tokens
        == Study(tiny()).explain("f(1").tokens
        == ["<|endoftext|>", "f", "(", "1"]
    )
    assert (
        Study(tiny(), bos=False).explain("f(1").tokens == Study(tiny("qwen2")).explain("f(1").tokens == ["f", "(", "1"]
    )


ACTIVE = {"L0H1": 2.5, "L1H2": 0.5, "L2H3": 0.0, "L1N7": 3.0}


def true_margin(reference, found, scales):
    logits = reference.logits(reference.encode(found.prompt), scales).double()
    return float(logits[found.subject_id] - logits[found.rival_id])


@pytest.mark.parametrize("scales", [{}, ACTIVE])
def test_sensitivity_equals_finite_differences(pair, scales):
    study, reference = pair
    found = study.explain(PROMPT, plan_for(study, scales))
    assert np.abs(found.gradient.heads).max() > 0.05
    for name in [*found.sensitivity["name"], "L0N3", "L1N7", "L2N40"]:
        slope = by_finite_difference(
            lambda scale, name=name: true_margin(reference, found, scales | {name: scale}), scales.get(name, 1)
        )
        assert found.gradient.of(Component.parse(name)) == pytest.approx(slope, rel=0.01, abs=2e-3), name
    assert all(weight.grad is None for weight in setup_of(study).runner.model._bridge.parameters())


@pytest.mark.parametrize("scales", [{}, ACTIVE])
def test_a_heads_sources_sum_to_its_part_and_follow_its_attention(pair, scales):
    study, _ = pair
    found = study.explain(PROMPT, plan_for(study, scales))
    np.testing.assert_allclose(found.head_sources.sum(-1), found.heads, atol=1e-4)
    # What layer 0 can read from a token depends on no other, so source / attention is the same after any ending.
    first, second = (study.inspect("L0H2", text, expect=")", against="(") for text in ("f(g(1", "f(g(7"))
    ratios = [np.array(each.sources[-4:-1]) / each.attention[-1, -4:-1] for each in (first, second)]
    np.testing.assert_allclose(ratios[0] / np.abs(ratios[0]).sum(), ratios[1] / np.abs(ratios[1]).sum(), atol=1e-3)


@pytest.mark.parametrize("name", ["L1H2", "L1N7"])
@pytest.mark.slow
def test_doses_and_pathways_equal_real_forwards(pair, name):
    study, reference = pair
    plan = plan_for(study, ACTIVE)
    found, seen = study.explain(PROMPT, plan, against="("), study.inspect(name, PROMPT, plan, against="(")
    doses = [true_margin(reference, found, ACTIVE | {name: scale}) for scale in seen.margins["scale"]]
    np.testing.assert_allclose(seen.margins["margin"], doses, atol=5e-4)
    nudged = ACTIVE | {name: 1.5 * ACTIVE[name]}
    assert seen.through["change"].sum() == pytest.approx(true_margin(reference, found, nudged) - found.margin, abs=5e-4)
    after = study.explain(PROMPT, plan_for(study, nudged), against=found.rival).parts.set_index("name")["value"]
    before = found.parts.set_index("name")["value"]
    assert seen.through.set_index("name")["change"]["MLP2"] == pytest.approx((after - before)["MLP2"], abs=2e-4)
    assert not seen.fed_by["name"].str.match("L2|MLP[12]").any()
    assert {type(seen.plot(which)).__name__ for which in seen.charts()} == {"Figure"}


def test_what_feeds_a_head_equals_finite_differences(study, tiny):
    reference, found, seen = Reference(tiny()), study.explain(PROMPT), study.inspect("L2H1", PROMPT)

    def lens_difference(scales):
        logits = reference.lens_logits("L2H1", reference.run(reference.encode(PROMPT), scales)[1])
        return logits[found.subject_id] - logits[found.rival_id]

    for name in ("L0H0", "L1H3"):
        slope = by_finite_difference(lambda scale, name=name: lens_difference({name: scale}), 1)
        assert seen.fed_by.set_index("name")["value"][name] == pytest.approx(
            slope * seen.part / lens_difference({}), rel=0.01, abs=1e-4
        )


def test_the_layer_lens_ends_in_the_models_own_prediction(pair):
    study, reference = pair
    setup = setup_of(study)
    seen, found = (
        layer_lens(setup, Ask(PROMPT), Intervention(ACTIVE)).compute(),
        study.explain(PROMPT, plan_for(study, ACTIVE)),
    )
    logits = reference.run(reference.encode(PROMPT), ACTIVE)[0][-len(seen.tokens) :]
    assert seen.top[-1] == setup.tokenizer.texts(logits.argmax(-1).tolist()) != seen.top[0]
    assert seen.rank[-1].tolist() == (1 + (logits > logits[:, found.subject_id, None]).sum(-1)).tolist()


def test_under_a_read_out_and_biases_the_parts_sum_and_the_lens_ends_at_the_answer(pair):
    setup = setup_of(pair[0])
    vector = tuple(np.random.default_rng(0).normal(size=32).tolist())
    plan = Intervention(ACTIVE, biases={"))": 9.0}, readout={")))": vector, "))": vector[::-1]})
    ask = Ask(PROMPT, ")))", "))")
    found, without = (explain(setup, ask, each).compute() for each in (plan, Intervention(ACTIVE)))
    parts = found.parts.set_index("name")["value"]
    assert abs(parts["read-out"]) > 0.1 and parts.sum() == pytest.approx(found.margin, abs=1e-3)
    assert found.heads == pytest.approx(without.heads, abs=1e-5)
    groupings = {"": group_parts(without, setup.task, None, None), "plan": group_parts(found, setup.task, None, None)}
    before, after = waterfalls(groupings).values()
    assert list(before["name"]) == list(after["name"]) and "The plan's read-out" in list(after["name"])
    assert after["value"].sum() == pytest.approx(found.margin, abs=1e-3)
    seen = layer_lens(setup, ask, plan).compute()
    assert seen.top[-1][-1] == found.predicted
    assert seen.probability[-1, -1] == pytest.approx(found.top[0][2], abs=1e-4)


def test_each_result_s_methods_give_the_counts_that_were_used(study):
    plan = plan_for(study, ACTIVE)
    assert "At 48 answer positions" in study.scan().methods and "all 12 heads" in study.scan().methods
    assert "top 100" not in study.scan().rank(Scoring(gate=False)).methods
    assert "on 48 dev prompts" in study.evaluate(plan, split="dev").methods
    assert "for 2 tokens without the plan and for 2 with it" in study.generate(PROMPT, plan, max_new_tokens=2).methods
    found = study.explain(PROMPT)
    assert sum(map(int, re.findall(r"In (\d+) further run", found.methods))) == len(found.interventions)


def test_a_prompt_too_long_for_a_backward_gets_its_parts_and_a_note(study, monkeypatch):
    monkeypatch.setattr("rasteer_core.engine.forward.free_memory", lambda _: 1000)
    found, seen = study.explain(PROMPT), study.inspect("L1H1", PROMPT)
    assert (found.sensitivity, seen.sensitivity, seen.fed_by) == (None, None, None)
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=1e-3)
    assert "backward pass" in found.warnings[-1] and "backward pass" in seen.warnings[-1]


def test_part_of_a_character_is_shown_as_its_bytes(study):
    found = study.explain("中", expect="国")
    assert (found.tokens[1:], found.expected) == ([r"\xe4", r"\xb8", r"\xad"], r"\xe5")
    assert "\ufffd" not in found.sentence + "".join(found.warnings)


def test_the_rival_can_be_chosen(study, tiny):
    found = study.explain(PROMPT, against="(")
    assert (found.rival, found.margin) == ("(", pytest.approx(true_margin(Reference(tiny()), found, {}), abs=2e-4))
    with pytest.raises(RasteerError, match="same token"):
        study.explain(PROMPT, against=")))")
