"""Every family against plain transformers, on prompts that are longer than any window."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from rasteer_core import Study
from rasteer_core.analyses.steer.generation import complete_all
from rasteer_core.components import Component
from rasteer_core.engine.forward import read_logits, run_batch
from rasteer_core.engine.models.architectures import ARCHITECTURES
from rasteer_core.engine.models.decomposition import component_parts, decompose
from rasteer_core.engine.models.packing import pack_tree, pad_rows
from rasteer_core.engine.models.sizes import sizes_of
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference, by_finite_difference
from tests.tiny import CONFIGS, CONTEXT, SCALES, WINDOW, plan_for, small_task

LONG = "print(str(str(42) is are the string(7"
PROMPTS = sorted([LONG, "print(str(str(42) are f(1", "print(str(str(42", "f(1"])
every_family = pytest.mark.every_family


def test_every_listed_architecture_has_a_tiny_model():
    assert {make().model_type for make in CONFIGS.values()} == set(ARCHITECTURES)


@every_family
@pytest.mark.slow
def test_logits_alone_padded_packed_and_resumed_equal_plain(pair):
    runner, reference = setup_of(pair[0]).runner, pair[1]
    model, prompts = runner.model, sorted(tuple(reference.encode(text)) for text in PROMPTS)
    assert max(map(len, prompts)) > 2 * WINDOW
    assert model.sizes.context_length == CONTEXT
    for scales in (SCALES, {"L2H1": 3.0}, {"L2N3": 0.0}):
        expected, plan = [reference.logits(list(each), scales) for each in prompts], [Intervention(scales)]
        for batches in ([pad_rows([each]) for each in prompts], [pad_rows(prompts)], [pack_tree(prompts, 99)]):
            found = runner.call(lambda plan=plan, batches=batches: [run_batch(runner, each, plan) for each in batches])
            np.testing.assert_allclose(torch.cat(found), torch.stack(expected), atol=3e-4)


@pytest.mark.parametrize("name", ["mistral", "qwen3", "phi3", "starcoder2", "gemma2", "gemma3-multimodal", "gpt-neo"])
@pytest.mark.slow
def test_these_prompts_do_show_the_window(tiny, name, monkeypatch):
    reference, runner = Reference(tiny(name)), setup_of(Study(tiny(name), device="cpu")).runner
    monkeypatch.setattr(runner.model.modules, "windows", {})
    found = runner.call(lambda: runner.model.forward(pad_rows([tuple(reference.encode(LONG))])).logits[0])
    assert (found - reference.logits(reference.encode(LONG))).abs().max() > 0.05


@every_family
def test_parts_sum_and_sensitivity_equals_finite_differences(pair, family):
    study, reference = pair
    found, tokens = study.explain(LONG, plan_for(study)), reference.encode(LONG)

    def margin(scales):
        logits = reference.logits(tokens, SCALES | scales).double()
        return float(logits[found.subject_id] - logits[found.rival_id])

    assert found.margin == pytest.approx(margin({}), abs=3e-4)
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=3e-4)
    assert found.running_margin["margin"].iloc[-1] == pytest.approx(found.margin, abs=3e-4)
    assert list(found.corrections) == ["logit cap"] * (family == "gemma2")
    np.testing.assert_allclose(found.head_sources.sum(-1), found.heads, atol=1e-4)
    for name in ("L0H1", "L2H2", "L1N7"):
        slope = by_finite_difference(lambda scale, name=name: margin({name: scale}), SCALES.get(name, 1))
        assert found.gradient.of(Component.parse(name)) == pytest.approx(slope, rel=0.02, abs=3e-3), name


@pytest.mark.parametrize("name", ["gemma2", "olmo2"])
@pytest.mark.slow
def test_a_normed_blocks_parts_sum_to_what_it_adds_to_the_stream(tiny, name):
    reference, found = Reference(tiny(name)), Study(tiny(name), device="cpu").explain(LONG)
    block, seen = reference.model.model.layers[1], {}
    for module in (block.post_attention_layernorm, block.post_feedforward_layernorm, reference.model.model.norm):
        module.register_forward_hook(lambda own, given, out: seen.update({own: (given[0][0, -1], out[0, -1])}))
    reference.run(reference.encode(LONG))
    divisor = seen[reference.model.model.norm][0].square().mean().sqrt()
    direction = (reference.lens[:, found.subject_id] - reference.lens[:, found.rival_id]).float() / divisor
    for norm, parts in (
        (block.post_attention_layernorm, found.heads),
        (block.post_feedforward_layernorm, found.neurons),
    ):
        assert parts[1].sum() == pytest.approx(float(seen[norm][1] @ direction), abs=1e-4)


@every_family
def test_a_few_logits_equal_those_of_the_whole_vocabulary(pair):
    runner = setup_of(pair[0]).runner
    plan = Intervention({"L0H1": 1.5}, biases={"))": 2.0})
    requests = [(tuple(pair[1].encode(text)), plan) for text in PROMPTS]
    wanted = (9, runner.model.tokenizer.token_of("))"), 5)
    whole = np.array(read_logits(runner, requests, lambda _, logits: logits))
    few = np.array(read_logits(runner, requests, lambda _, logits: logits, wanted_logits=wanted))
    np.testing.assert_allclose(few[:, wanted], whole[:, wanted], atol=1e-4)
    assert np.isnan(np.delete(few, wanted, 1)).all()


@every_family
def test_parts_of_a_batch_are_those_of_each_prompt(pair):
    runner, prompts = setup_of(pair[0]).runner, sorted(tuple(pair[1].encode(text)) for text in PROMPTS)
    model, tokens, rivals = runner.model, [7, 5, 7, 7], [9, 9, 9, 11]

    def traced(batch):
        return runner.call(lambda: model.forward(batch, record=True))

    heads, neurons = component_parts(model, traced(pack_tree(prompts, 99)), tokens, rivals)
    for place, prompt in enumerate(prompts):
        alone = decompose(model, traced(pad_rows([prompt])), tokens[place], rivals[place])
        np.testing.assert_allclose(heads[place], alone.heads, atol=1e-4)
        np.testing.assert_allclose(neurons[place], alone.neurons, atol=1e-4)


@every_family
def test_the_scan_equals_naive(tiny, family):
    task = small_task(2)
    ranking = Study(tiny(family), task, device="cpu").scan().rank()
    expected = Reference(tiny(family)).scores(task, 0.5, gate=True)
    assert {each.name for each in ranking.components} == set(expected)
    for place, component in enumerate(ranking.components):
        np.testing.assert_allclose(ranking.accuracy[place], expected[component.name][0], err_msg=component.name)
        np.testing.assert_allclose(ranking.metrics["recall"][place], expected[component.name][1])


@every_family
def test_generation_equals_naive(pair):
    study, reference = pair
    setup, prompts = setup_of(study), [LONG, "f(1"]
    expected = [setup.tokenizer.spell(reference.greedy(reference.encode(p), WINDOW + 2, SCALES)) for p in prompts]
    assert complete_all(setup, prompts, Intervention(SCALES), WINDOW + 2, lambda *_: False) == expected


@every_family
def test_a_plan_applied_to_a_users_model_or_exported_gives_the_steered_logits(pair, tmp_path):
    study, reference = pair
    tokens, plan = reference.encode(LONG), plan_for(study)
    expected, unsteered = reference.logits(tokens, SCALES), reference.logits(tokens)
    assert (expected - unsteered).abs().max() > 0.05
    with plan.applied_to(reference.model):
        np.testing.assert_allclose(reference.logits(tokens), expected, atol=2e-4)
    assert reference.logits(tokens).equal(unsteered)
    np.testing.assert_allclose(Reference(study.export(plan, tmp_path / "out")).logits(tokens), expected, atol=2e-4)


@every_family
def test_the_size_is_known_from_the_config(pair, family):
    model, plain = setup_of(pair[0]).runner.model, pair[1].model
    matrices = [p for name, p in plain.named_parameters() if p.ndim == 2 and not _is_small(name)]
    assert model.sizes.parameters == sum(p.numel() for p in matrices)
    held = [p.untyped_storage() for name, p in model._bridge.named_parameters() if p.ndim == 2]
    small = sum(p.numel() for name, p in plain.named_parameters() if p.ndim == 2 and _is_small(name))
    assert model.sizes.loaded_bytes("float32") + 4 * small == sum(
        {each.data_ptr(): each.nbytes() for each in held}.values()
    )


def _is_small(name):
    return any(word in name for word in ("wpe", "position_embedding", "projector"))


def test_a_multimodal_config_may_leave_out_what_transformers_assumes(tiny):
    """Gemma 3 4B's gives no heads, head width, vocabulary or context length."""
    config = json.loads((tiny("gemma3-multimodal") / "config.json").read_text())
    config["text_config"] = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    ours, theirs = sizes_of(config), transformers.Gemma3TextConfig(**config["text_config"])
    assert (ours.shape.heads, ours.vocabulary) == (theirs.num_attention_heads, theirs.vocab_size)
    assert ours.context_length == theirs.max_position_embeddings
    assert ours.parameters == pytest.approx(3.88e9, rel=0.01)


@every_family
@pytest.mark.slow
def test_effects_over_a_task_equal_single_prompts_and_real_patching(tiny, family):
    rows = [replace(e, counterfactual=(e.prompt.replace("#print", "#str"), "")) for e in small_task(1).examples]
    study, reference = Study(tiny(family), Task("paired", tuple(rows)), device="cpu"), Reference(tiny(family))
    found, train = study.effects(), [each for each in rows if each.split == "train"]
    table, alone = found.table.set_index("name"), [study.explain(each.prompt) for each in train]
    name = found.confirmed["name"].iloc[0]
    component, (projection, columns), lost = Component.parse(name), reference.slices(name), []
    for row, one in zip(train, alone, strict=True):
        other = reference.run(reference.encode(row.counterfactual[0]))[1][projection]

        def patch(module, value, other=other):
            if module is projection:
                value[:, columns] = other[:, columns]

        logits = reference.run(one.token_ids, change=patch)[0][-1]
        lost.append(one.margin - float(logits[one.subject_id] - logits[one.rival_id]))
    expected = [[one.part(component) for one in alone], [one.gradient.of(component) for one in alone], lost]
    found_for_it = table.loc[name, ["direct", "sensitivity", "real_patching"]].tolist()
    assert found_for_it == pytest.approx(np.mean(expected, 1), abs=1e-3)
