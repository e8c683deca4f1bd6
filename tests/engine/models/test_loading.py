"""Loading, and what is refused."""

import shutil
import weakref

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer as RawTokenizer
from tokenizers import decoders, models, normalizers

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.engine.models import kernels
from rasteer_core.engine.models.checks import check_parts_sum
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.study import setup_of
from tests.forwards import next_logits
from tests.reference import Reference
from tests.tiny import edit_json


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("loading.make_bridge", torch.OutOfMemoryError("CUDA out of memory")),
        ("checkpoints._from_pretrained", RuntimeError("DefaultCPUAllocator: can't allocate memory")),
        ("checkpoints._from_pretrained", RuntimeError("unable to mmap 9 bytes: Cannot allocate memory (12)")),
        ("checkpoints._from_pretrained", MemoryError()),
        ("checks.sample_logits", RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")),
    ],
)
def test_running_out_of_memory_while_loading_is_explained(tiny, tmp_path, monkeypatch, step, error):
    def cramped(*_, **__):
        raise error

    monkeypatch.setattr(f"rasteer_core.engine.models.{step}", cramped)
    with pytest.raises(RasteerError, match=r"^Memory ran out while loading"):
        Study(shutil.copytree(tiny(), tmp_path / "model")).explain("f(1")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("changes", [{"intermediate_size": 40}, {"model_type": "unheard_of"}])
def test_sound_weights_are_not_called_damaged(tiny, tmp_path, changes, dtype):
    with pytest.raises(RasteerError, match=r"cannot (be )?load") as refusal:
        Study(edited_copy(tiny, tmp_path, **changes), dtype=dtype).explain("f(1")
    assert "delete" not in str(refusal.value).lower()


@pytest.mark.parametrize(
    ("name", "changes"), [("gpt2", {"scale_attn_weights": False}), ("gemma3", {"attn_logit_softcapping": 0.5})]
)
@pytest.mark.slow
def test_a_listed_family_with_a_setting_that_the_bridge_ignores_is_refused(tiny, tmp_path, name, changes):
    folder = shutil.copytree(tiny(name), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(RasteerError, match="logits equal the plain model's"):
        Study(folder).explain("f(1")


def test_a_tokenizer_that_its_declared_class_spoils_is_read_as_it_is_stored(tiny, tmp_path, monkeypatch):
    folder, text = shutil.copytree(tiny("llama"), tmp_path / "model"), "f(a, b)\n  g"
    spoiled = transformers.LlamaTokenizer.from_pretrained(folder)
    assert " " not in spoiled.decode(spoiled.encode(text, add_special_tokens=False))
    expected = Reference(folder).encode(text)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: spoiled)
    found = Study(folder).explain(text, against="(")
    assert (found.token_ids, found.provenance.get("warnings")) == (expected, None)


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.slow
def test_either_cpu_kernel_gives_plain_transformers_logits(tiny, family, tmp_path, monkeypatch, onednn):
    if onednn and not kernels.has_onednn():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(kernels, "prefers_onednn", lambda: onednn)
    monkeypatch.setattr(kernels, "ONEDNN_FEWEST_WEIGHTS", 0)
    calls, project = [], kernels._project
    monkeypatch.setattr(kernels, "_project", lambda *arguments: calls.append(1) or project(*arguments))
    runner = setup_of(Study(shutil.copytree(tiny(family), tmp_path / "model"), device="cpu")).runner
    expected = Reference(tiny(family)).logits([5, 9, 2], {"L1H1": 2})
    np.testing.assert_allclose(next_logits(runner, (5, 9, 2), {"L1H1": 2}), expected, atol=2e-4)
    assert bool(calls) == onednn


@pytest.mark.skipif(not kernels.has_onednn(), reason="this torch has no oneDNN")
def test_the_onednn_projection_has_the_plain_ones_gradient():
    rows, bias, x, pull = torch.randn(5, 3), torch.randn(5), torch.randn(2, 4, 3), torch.randn(2, 5, 4).mT
    x.requires_grad_()
    ours, plain = kernels._project(rows, bias, x), torch.nn.functional.linear(x, rows, bias)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, x, pull), torch.autograd.grad(plain, x, pull))


@pytest.mark.slow
def test_weights_are_shared_and_then_freed(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    first, second = Study(folder), Study(folder, "add")
    assert setup_of(first).runner.model is setup_of(second).runner.model
    first.explain("f(1")
    weights = weakref.ref(setup_of(first).runner.model.lens.unembedding)
    del first, second
    setup_of(Study(shutil.copytree(tiny(), tmp_path / "next"))).weights.load()
    assert weights() is None


def edited_copy(tiny, tmp_path, **changes):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    return folder


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mixtral"}, r"mixture of experts \(mixtral\)"),
        ({"model_type": "deepseek_v3", "n_routed_experts": 256}, "mixture of experts"),
        ({"model_type": "llama4", "text_config": {"num_local_experts": 16}}, "mixture of experts"),
        ({"model_type": "mamba", "num_attention_heads": None}, "'mamba', whose config does not give"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "left to right"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "left to right"),
        ({"model_type": None}, "no model_type"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
        (
            {"model_type": "gpt_oss", "num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"}},
            "experts",
        ),
        (
            {"model_type": "qwen3_5", "text_config": {"layer_types": ["linear_attention"]}},
            "has linear_attention layers",
        ),
        ({"model_type": "falcon_h1", "mamba_d_state": 8}, "has mamba layers"),
        ({"model_type": "gemma4", "text_config": {"use_bidirectional_attention": "vision"}}, "rescales the residual"),
        ({"model_type": "granite", "residual_multiplier": 0.22}, "the setting residual_multiplier"),
        ({"model_type": "cohere", "logit_scale": 0.0625}, "the setting logit_scale"),
        ({"model_type": "bloom"}, "ALiBi"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "left to right"),
        ({"hidden_size": None}, "valid size"),
    ],
)
def test_unsupported_models_are_refused_by_name(tiny, tmp_path, changes, words):
    with pytest.raises(RasteerError, match=words):
        Study(edited_copy(tiny, tmp_path, **changes))


@pytest.mark.slow
def test_a_repositorys_own_code_is_never_run(tiny, tmp_path):
    folder = edited_copy(tiny, tmp_path, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert Study(folder).explain("f(1").expected == ")"
    assert not (tmp_path / "ran").exists()


def test_damaged_or_missing_weights_are_refused(tiny, tmp_path):
    path = edited_copy(tiny, tmp_path) / "model.safetensors"
    weights = {name: value.clone() for name, value in load_file(path).items() if "layers.1.mlp.up" not in name}
    save_file(weights, path)
    with pytest.raises(RasteerError, match="has no weights for"):
        Study(path.parent).explain("f(1")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(RasteerError, match=r"model\.safetensors is damaged.*Delete it"):
        Study(path.parent).explain("f(1")


def test_a_model_whose_parts_do_not_sum_is_refused(setup, monkeypatch):
    rows = setup.runner.model.modules.output_weights
    monkeypatch.setattr(setup.runner.model.modules, "output_weights", lambda *place: 0.5 * rows(*place))
    with pytest.raises(RasteerError, match="check that the heads and neurons sum to the logits"):
        check_parts_sum(setup.runner.model, "odd")


def test_answers_get_no_leading_space_from_a_llama_style_tokenizer():
    pieces = ["▁", "f", "(", "1", ")", '"', "a", "\n", "▁)", "))", '")', "▁a"]
    merges = [(")", ")"), ("▁", ")"), ('"', ")"), ("▁", "a")]
    raw = RawTokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    raw.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    raw.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    tokenizer = Tokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=raw), 10, len(pieces))
    assert tokenizer.encode(")", bos=True) == (pieces.index("▁)"),)
    assert tokenizer.answer("f(1", ")") == ((pieces.index(")"),), True)
    assert tokenizer.answer('f("', ")") == ((pieces.index(")"),), False)
    assert tokenizer.decode([pieces.index("▁a")]) == " a"


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({"model": "other/model"}, "is for other/model"),
        ({"scales": {"L3H0": 2}}, "L3H0 does not exist"),
        ({"scales": {"L0N48": 1}}, "neurons 0–47"),
    ],
)
def test_a_plan_must_fit_the_model(study, setup, plan, words):
    with pytest.raises(RasteerError, match=words):
        study.evaluate(Plan(**{"model": setup.name} | plan))


def test_truncation_and_padding_that_were_saved_with_a_tokenizer_are_ignored(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    raw = RawTokenizer.from_file(str(folder / "tokenizer.json"))
    raw.enable_truncation(2)
    raw.enable_padding(length=30)
    raw.save(str(folder / "tokenizer.json"))
    assert Study(folder).explain("f(g(1").tokens[1:] == list("f(g(1")
