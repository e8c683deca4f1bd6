"""Checkpoints as people have them: adapters, extra tensors, end tokens and copies."""

import gc
import json
import shutil
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.engine.models.facts import ModelWarning, warnings_about
from rasteer_core.engine.models.packing import pad_rows
from rasteer_core.engine.models.source import Source, find_source
from rasteer_core.engine.store.cache import digest, model_prefix, open_store
from rasteer_core.engine.weights import shared_weights
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import (
    PROMPT,
    SCALES,
    VOCABULARY,
    edit_json,
    logits_of,
    plan_for,
    small_task,
    write_adapter,
    write_model,
)


@pytest.mark.parametrize(("family_name", "extra"), [("llama", []), ("gpt2", []), ("qwen2", ["lm_head"])])
@pytest.mark.slow
def test_an_adapter_is_merged_live_and_exported(tiny, tmp_path, family_name, extra):
    base = Reference(tiny(family_name))
    tokens = base.encode(PROMPT)
    adapted = write_adapter(tmp_path / "adapter", tiny(family_name), modules_to_save=extra)
    expected = adapted(torch.tensor([tokens])).logits[0, -1]
    assert (expected - base.logits(tokens)).abs().max() > 0.1
    study = Study(tmp_path / "adapter")
    np.testing.assert_allclose(logits_of(study, tokens), expected, atol=3e-4)
    out = study.export(plan_for(study), tmp_path / "out")
    np.testing.assert_allclose(Reference(out).logits(tokens), logits_of(study, tokens, SCALES), atol=3e-4)
    assert not list(out.glob("adapter*"))
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] == (family_name == "gpt2")
    with plan_for(study).applied_to(adapted):
        np.testing.assert_allclose(
            adapted(torch.tensor([tokens])).logits[0, -1], Reference(out).logits(tokens), atol=3e-4
        )


@pytest.mark.parametrize(
    ("family_name", "options"),
    [
        ("gpt2", {"target_modules": ["wte", "c_attn"]}),
        ("gpt2", {"target_modules": ["lm_head"]}),
        ("qwen2", {"target_modules": ["embed_tokens", "lm_head"]}),
        ("gpt2", {"added_tokens": 3}),
        ("llama", {"added_tokens": 3, "modules_to_save": ["embed_tokens", "lm_head"]}),
        ("qwen2", {"added_tokens": 3, "trainable_token_indices": [VOCABULARY + 1]}),
    ],
)
@pytest.mark.slow
def test_an_adapter_on_tied_or_grown_embeddings_gives_pefts_logits(tiny, tmp_path, family_name, options):
    adapted = write_adapter(tmp_path / "adapter", tiny(family_name), **options)
    tokens = [5, 9, VOCABULARY - 1 + options.get("added_tokens", 0), 2]
    expected = adapted(torch.tensor([tokens])).logits[0, -1]
    study = Study(tmp_path / "adapter")
    np.testing.assert_allclose(logits_of(study, tokens), expected, atol=3e-4)
    if "added_tokens" in options:
        assert setup_of(study).tokenizer.encode(f"<{tokens[2]}>", bos=False) == (tokens[2],)
    for dtype in ("float32", "int8"):
        out = Study(tmp_path / "adapter", dtype=dtype).export(plan_for(study, {}), tmp_path / dtype)
        np.testing.assert_allclose(Reference(out).logits(tokens), expected, atol=3e-4)


@pytest.mark.slow
def test_a_merge_that_differs_from_pefts_forward_is_refused(tiny, tmp_path, monkeypatch):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda *_, **__: None)
    for dtype in ("float32", "int8"):
        with pytest.raises(RasteerError, match="merged logits equal peft's own"):
            Study(tmp_path / "adapter", dtype=dtype).explain(PROMPT)


@pytest.mark.parametrize(("target", "is_kept"), [("c_attn", True), ("lm_head", False)])
def test_only_results_of_a_merge_into_both_sides_of_a_tie_are_left_behind(tiny, tmp_path, target, is_kept):
    write_adapter(tmp_path / "adapter", tiny(), target_modules=[target])
    source = find_source(tmp_path / "adapter", open_store())
    released = Source(source.name, digest([files.revision for files in source.files]), source.config, source.merged)
    open_store().put(model_prefix(source.name) + "source", released)
    assert (find_source(tmp_path / "adapter", open_store()).revision == released.revision) == is_kept


@pytest.mark.slow
def test_another_base_stands_in_for_a_quantized_one_and_is_told(tiny, tmp_path):
    own, adapter, store = shutil.copytree(tiny("llama"), tmp_path / "own"), tmp_path / "adapter", open_store()
    expected = write_adapter(adapter, own)(torch.tensor([[5, 9, 2]])).logits[0, -1]
    edit_json(own / "config.json", quantization_config={"bits": 4})
    source = find_source(adapter, store, base=tiny("llama"))
    runner = shared_weights(source, "cpu", "float32", store).load()
    np.testing.assert_allclose(
        runner.call(lambda: runner.model.forward(pad_rows([(5, 9, 2)])).logits[0]), expected, atol=3e-4
    )
    assert "not onto the base that it names" in warnings_about(source, None)[0]
    with pytest.raises(RasteerError, match=r"is quantized.*--base MODEL"):
        find_source(adapter, store)
    with pytest.raises(RasteerError, match="only an adapter has a base"):
        find_source(tiny(), store, base=tiny("llama"))


def test_an_adapter_is_refused_on_a_base_with_fewer_layers(tiny, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    shallow = write_model(
        tmp_path / "shallow", transformers.AutoConfig.from_pretrained(tiny("llama"), num_hidden_layers=1)
    )
    with pytest.raises(RasteerError, match=r"has layers that .* lacks"):
        Study(tmp_path / "adapter", base=shallow).explain(PROMPT)


@pytest.mark.slow
def test_an_adapter_beside_a_whole_model_is_merged_once(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "both")
    before = Study(folder).explain(PROMPT)
    adapted = write_adapter(folder, tiny("llama"))
    study = Study(folder)
    expected = adapted(torch.tensor([before.token_ids])).logits[0, -1]
    np.testing.assert_allclose(logits_of(study, before.token_ids), expected, atol=3e-4)
    assert study.explain(PROMPT).margin != before.margin


@pytest.mark.slow
def test_an_adapters_results_follow_its_base(tiny, tmp_path):
    base = shutil.copytree(tiny("llama"), tmp_path / "base")
    write_adapter(tmp_path / "adapter", base)
    first = Study(tmp_path / "adapter").explain(PROMPT)
    write_model(base, "llama", seed=1)
    assert Study(tmp_path / "adapter").explain(PROMPT).margin != first.margin


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"base_model_name_or_path": "/gone/llama"}, "needs its base model, /gone/llama"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"peft_type": "PREFIX_TUNING"}, "kind PREFIX_TUNING"),
        ({"r": 3}, "cannot be merged"),
        ({"target_modules": ["embed_tokens", "o_proj"]}, "no weights for"),
    ],
)
def test_a_bad_adapter_is_refused_by_its_cause(tiny, tmp_path, changes, words):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    edit_json(tmp_path / "adapter" / "adapter_config.json", **changes)
    with pytest.raises(RasteerError, match=words):
        Study(tmp_path / "adapter").explain(PROMPT)


def with_tensors(folder, out, names):
    path = shutil.copytree(folder, out) / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items()} | {name: torch.ones(32) for name in names}, path)
    return out


@pytest.mark.parametrize(
    ("name", "dtype", "added"),
    [
        ("mistral", "float32", "model.layers.1.mlp.down_proj.bias"),
        ("mistral", "int8", "model.layers.1.self_attn.o_proj.bias"),
        ("mistral", "float32", "lm_head.bias"),
        ("gpt2", "float32", "transformer.h.2.mlp.steering_vector"),
        ("gemma3-multimodal", "float32", "language_model.model.layers.0.mlp.down_proj.bias"),
    ],
)
def test_weights_that_the_architecture_would_drop_are_refused(tiny, tmp_path, name, dtype, added):
    with pytest.raises(RasteerError, match=f"has no place for: .*{added[-16:]}"):
        Study(with_tensors(tiny(name), tmp_path / "edited", [added]), dtype=dtype).explain(PROMPT)


def test_an_adapter_with_weights_that_its_config_leaves_out_is_refused(tiny, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"), target_modules=["q_proj", "o_proj"])
    edit_json(tmp_path / "adapter" / "adapter_config.json", target_modules=["q_proj"])
    with pytest.raises(RasteerError, match=r"has no place for: .*o_proj\.lora_A"):
        Study(tmp_path / "adapter").explain(PROMPT)


@pytest.mark.slow
def test_other_unused_tensors_are_named_on_every_result_even_from_the_cache(tiny, tmp_path, rasteer, task_file):
    added = "v_head.layers.0.weight"
    folder = with_tensors(tiny("mistral"), tmp_path / "edited", [added])
    study = Study(folder, task_file)
    for ask in (study.scan, study.evaluate, partial(study.generate, "f(1", max_new_tokens=1)):
        with pytest.warns(ModelWarning, match=added):
            assert added in ask().provenance["warnings"][0]
    del study, ask
    gc.collect()
    open_store().forget()
    cached = setup_of(Study(folder, task_file))
    assert added in cached.warnings[0]
    with warnings.catch_warnings(action="ignore"):
        assert rasteer("scan", folder, "--task", task_file)["warnings"] == cached.warnings
    assert not cached.weights.loaded


@pytest.mark.parametrize(
    ("name", "buffers"),
    [
        ("gpt-neo", ["transformer.h.0.attn.attention.bias", "transformer.h.0.attn.attention.masked_bias"]),
        ("gptj", ["transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"]),
        ("llama", ["model.layers.0.self_attn.rotary_emb.inv_freq"]),
        ("gemma3", ["vision_tower.vision_model.encoder.layers.0.mlp.fc1.bias", "multi_modal_projector.norm.weight"]),
    ],
)
@pytest.mark.slow
def test_known_buffers_stay_quiet(tiny, tmp_path, name, buffers):
    study = Study(with_tensors(tiny(name), tmp_path / "old", buffers), device="cpu")
    assert study.explain(PROMPT).warnings == setup_of(study).warnings == []


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.slow
def test_generation_stops_at_any_end_token(tiny, tmp_path, file):
    reference, folder = Reference(tiny("llama")), shutil.copytree(tiny("llama"), tmp_path / "chat")
    tokens = reference.greedy(reference.encode(PROMPT), 8)
    stop = next(place for place in range(2, 8) if tokens[place] not in tokens[:place])
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    edit_json(folder / file, eos_token_id=[1, tokens[stop]])
    assert len(Study(folder).generate(PROMPT, max_new_tokens=8).pieces) == stop


@pytest.mark.slow
def test_a_plan_works_on_the_same_weights_under_another_name(tiny, tmp_path, monkeypatch):
    first = shutil.copytree(tiny("llama"), tmp_path / "first")
    made = Study(first, small_task(2)).scan().rank().top(3)
    copy, resaved = shutil.copytree(first, tmp_path / "copy"), tmp_path / "resaved"
    Reference(first).model.save_pretrained(resaved, max_shard_size="50KB")
    Reference(first).tokenizer.save_pretrained(resaved)
    # As the first release saved it, and as a user writes one.
    old = Plan(made.model, made.scales, {name: made.provenance[name] for name in ("model", "revision")})
    for plan in (made, old, Plan(str(first), made.scales)):
        for folder in (copy, resaved):
            assert setup_of(Study(folder)).intervention_of(plan).scales == made.changes

    shutil.rmtree(first)
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "another machine"))
    assert setup_of(Study(copy)).intervention_of(old).scales == made.changes
    assert (
        setup_of(Study(resaved, dtype="bfloat16")).intervention_of(Plan.from_json(made.to_json())).scales
        == made.changes
    )
    steered = Study(copy).export(Plan(str(copy), {"L1N7": 1.1}), tmp_path / "steered")
    for other in (steered, write_model(tmp_path / "other", "llama", seed=1)):
        with pytest.raises(RasteerError, match="The plan is for"):
            Study(other).evaluate(made)
    with pytest.raises(RasteerError, match="The plan is for someone/else"):
        Study(copy).evaluate(Plan("someone/else", made.scales, made.provenance))


def test_only_a_hub_model_has_revisions(tiny, tmp_path):
    with pytest.raises(RasteerError, match="only a hub model has revisions"):
        Study(f"{tiny()}@step1")
    assert Study(shutil.copytree(tiny(), tmp_path / "run@2")).explain("f(1").expected == ")"
