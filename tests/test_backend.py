"""Packing, the queue, placement, devices and loading."""

import itertools
import json
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer as RawTokenizer
from tokenizers import decoders, models, normalizers

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analysis.inspection import activity, inspect
from rasteer_core.backend import catalog, kernels, loading, placement
from rasteer_core.backend.decomposition import check_parts_sum
from rasteer_core.backend.hooks import Edit
from rasteer_core.backend.inference import next_logits
from rasteer_core.backend.packing import pack_tree, pad_rows, tree_order
from rasteer_core.backend.queue import QUEUE, ModelQueue
from rasteer_core.backend.tokenizer import Tokenizer
from rasteer_core.components import Component
from rasteer_core.progress import CancelledError, Ticket, holding
from rasteer_core.study import workbench_of
from tests.reference import Reference
from tests.tiny import CONTEXT, small_task

GB = 10**9


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=12),
    st.integers(1, 30),
)
def test_in_a_tree_each_token_sees_exactly_its_own_prompt(sequences, budget):
    ordered = [sequences[index] for index in tree_order(sequences)]
    batch = pack_tree(ordered, budget)
    packed, (tokens,), (positions,), (visible,) = (
        ordered[: len(batch.reads)],
        batch.tokens,
        batch.positions,
        batch.visible,
    )
    assert len(tokens) <= max(budget, len(ordered[0]))
    assert len(tokens) == len({sequence[: end + 1] for sequence in packed for end in range(len(sequence))})
    for sequence, read in zip(packed, batch.reads, strict=True):
        for place, slot in enumerate(np.flatnonzero(visible[read])):
            assert tuple(tokens[visible[slot]]) == sequence[: place + 1]
            assert positions[slot] == place
        assert visible[read].sum() == len(sequence)


def test_interactive_pieces_go_first_and_unwanted_ones_not_at_all():
    queue, order, busy, release = ModelQueue(), [], threading.Event(), threading.Event()

    def submit(name, **ticket):
        with holding(Ticket(**ticket)):
            queue.run(lambda: order.append(name))

    with ThreadPoolExecutor(4) as pool:
        pool.submit(queue.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        for count, (name, interactive) in enumerate([("scan", False), ("sweep", False), ("slider", True)], 1):
            pool.submit(submit, name, interactive=interactive)
            while len(queue) < count:
                release.wait(0.01)
        release.set()
    with pytest.raises(CancelledError):
        submit("dropped", wanted=lambda: False)
    assert order == ["slider", "scan", "sweep"]


def test_a_background_forward_gives_way_once_and_loses_nothing(bench):
    model, batch, layers = bench.model, pad_rows([(5, 9, 2)]), []
    expected = model.call(lambda: model.forward(batch).logits)

    class Interrupted(Edit):
        """In each attempt's first layer, a slider arrives."""

        def heads(self, layer, z):
            layers.append(layer)
            if layer == 0:
                pool.submit(QUEUE.run, lambda: layers.append("slider"))
                while not len(QUEUE):
                    time.sleep(0.01)
            return z

    with ThreadPoolExecutor(2) as pool, holding(Ticket(interactive=False)):
        logits = model.call(lambda: model.forward(batch, Interrupted()).logits)
    assert layers == [0, "slider", 0, 1, 2, "slider"]
    assert torch.equal(logits, expected)


def test_work_that_is_stopped_in_every_forward_gives_the_same_results(tiny, cache_folder, monkeypatch):
    undisturbed = everything(Study(tiny(), small_task(4), device="cpu"))
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "disturbed"))
    monkeypatch.setattr("rasteer_core.backend.queue._DRAWING_SECONDS", 0)
    layers = itertools.count(1)
    monkeypatch.setattr(QUEUE, "_is_awaited", lambda: next(layers) % 3 == 0)
    with holding(Ticket(interactive=False)):
        disturbed = everything(Study(tiny(), small_task(4), device="cpu"))
    assert next(layers) > 100
    for name, values in disturbed.items():
        np.testing.assert_array_equal(values, undisturbed[name], err_msg=name)


def test_out_of_memory_halves_the_chunk_and_goes_on(study, bench, tiny, cache_folder, monkeypatch):
    expected, forward = study.evaluate().steered.said, bench.model.forward
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "other"))
    monkeypatch.setattr(bench.model, "chunk_tokens", 160)

    def cramped(batch, *arguments, **options):
        if batch.tokens.size > 45:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(batch, *arguments, **options)

    monkeypatch.setattr(bench.model, "forward", cramped)
    assert Study(tiny(), small_task(), device="cpu").evaluate().steered.said == expected
    assert bench.model.chunk_tokens == 40
    with pytest.raises(RasteerError, match="ran out of memory"):
        study.explain("x(" * 40)
    assert bench.model.chunk_tokens == 40
    monkeypatch.setattr("rasteer_core.backend.model._REGROW_SECONDS", 0)
    study.explain("f(1")
    assert bench.model.chunk_tokens == 160


def everything(study):
    bench = workbench_of(study)
    plan = study.scan().rank().top(6, kind="both")
    inspect(bench, Component.parse("L1H1"), "f(1", None)
    inspect(bench, Component.parse("L1N1"), "f(1", None)
    activity(bench)
    study.sweep("circuit", top_k=[2], scale=1.5, quick=True)
    study.experiment("mean-output", quick=True)
    return {
        "gated": study.scan().gated,
        "correct": study.evaluate(plan).steered.correct,
        "parts": study.explain("f(1", plan).parts["value"].to_numpy(),
        "cost": study.perplexity(plan, passages=2)["change"].to_numpy(),
        "text": np.array(list(study.generate("f(1", plan, max_new_tokens=4, guard=True).text.encode())),
        "hinge": study.fit(steps=2, max_heads=3).curve["hinge"].to_numpy(),
    }


def test_no_tensor_is_made_on_the_default_device(study, bench):
    """With the default device set to `meta`, a tensor that does not follow the model has no values."""
    bench.engine.model()

    def on_meta():
        with torch.device("meta"):
            with pytest.raises((RuntimeError, NotImplementedError)):
                float((torch.ones(1) + bench.model.tensor([1.0])).sum())
            return everything(study)

    assert all(np.isfinite(values).all() for values in QUEUE.run(on_meta).values())


@pytest.mark.gpu
def test_cuda_equals_cpu(tiny, cache_folder, monkeypatch):
    on_cpu = everything(Study(tiny(), small_task(), device="cpu"))
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "cuda"))
    for name, values in everything(Study(tiny(), small_task(), device="cuda")).items():
        np.testing.assert_allclose(values, on_cpu[name], atol=2e-3, err_msg=name)


@pytest.mark.gpu
def test_each_family_scans_and_explains_alike_on_cuda(pair, tiny, family, cache_folder, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "cuda"))
    on_gpu = Study(tiny(family), small_task())
    assert workbench_of(on_gpu).model.device.type == "cuda"
    np.testing.assert_allclose(on_gpu.scan().promotion, pair[0].scan().promotion, atol=1e-3)
    np.testing.assert_allclose(on_gpu.explain("f(1").heads, pair[0].explain("f(1").heads, atol=1e-3)


@pytest.mark.parametrize(
    ("free", "devices", "dtype"),
    [
        ({"cpu": 40}, ("cpu",), "float32"),
        ({"cuda:0": 20}, ("cuda:0",), "bfloat16"),
        ({"cuda:0": 10, "cuda:1": 40}, ("cuda:1",), "float32"),
        ({"cuda:0": 12, "cuda:1": 12}, ("cuda:0", "cuda:1"), "bfloat16"),
    ],
)
def test_placement_of_a_7b_model(monkeypatch, free, devices, dtype):
    monkeypatch.setattr(placement, "usable_devices", lambda _: list(free))
    for module in (placement, loading):
        monkeypatch.setattr(module, "free_memory", lambda device: free[device] * GB)
    found = placement.place("big", 7 * GB, "auto", "auto")
    assert (found.devices, found.dtype) == (devices, dtype)
    if len(devices) > 1:
        assert loading.device_options(found) == {"device_map": "balanced", "max_memory": {0: 10.8 * GB, 1: 10.8 * GB}}
    with pytest.raises(RasteerError, match=rf"needs 155\.0 GB .* {sum(free.values())}\.0 GB free"):
        placement.place("huge", 70 * GB, "auto", "auto")


def test_the_size_is_known_from_the_config(tiny, family):
    config = json.loads((tiny(family) / "config.json").read_text())
    weights = [
        p.numel() for name, p in Reference(tiny(family)).model.named_parameters() if p.ndim == 2 and "wpe" not in name
    ]
    assert catalog.count_parameters(config) == sum(weights)


def test_the_loaded_size_counts_the_bridges_own_copies(pair):
    model = workbench_of(pair[0]).model
    matrices = [p.untyped_storage() for p in model._bridge.parameters() if p.ndim == 2]
    held = sum({each.data_ptr(): each.nbytes() // 4 for each in matrices}.values())
    positions = CONTEXT * 32 * (model.config["model_type"] == "gpt2")
    assert catalog.count_loaded_parameters(model.config) == held - positions


def test_running_out_of_memory_while_loading_is_explained(tiny, tmp_path, monkeypatch):
    def cramped(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(loading.TransformerBridge, "boot_transformers", cramped)
    with pytest.raises(RasteerError, match="Memory ran out while loading"):
        Study(shutil.copytree(tiny(), tmp_path / "model")).explain("f(1")


@pytest.mark.parametrize("onednn", [False, True])
def test_either_cpu_kernel_gives_plain_transformers_logits(tiny, family, tmp_path, monkeypatch, onednn):
    if onednn and not kernels.has_onednn():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(kernels, "prefers_onednn", lambda: onednn)
    calls, project = [], kernels._project
    monkeypatch.setattr(kernels, "_project", lambda *arguments: calls.append(1) or project(*arguments))
    model = workbench_of(Study(shutil.copytree(tiny(family), tmp_path / "model"), device="cpu")).model
    expected = Reference(tiny(family)).logits([5, 9, 2], {"L1H1": 2})
    np.testing.assert_allclose(next_logits(model, (5, 9, 2), {"L1H1": 2}), expected, atol=2e-4)
    assert bool(calls) == onednn


def test_weights_are_shared_and_then_freed(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    first, second = Study(folder), Study(folder, "add")
    assert workbench_of(first).model is workbench_of(second).model
    first.explain("f(1")
    weights = weakref.ref(workbench_of(first).model.unembedding)
    del first, second
    workbench_of(Study(shutil.copytree(tiny(), tmp_path / "next"))).engine.model()
    assert weights() is None


def edited_copy(tiny, tmp_path, **changes):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gemma2"}, "'gemma2', which is not supported"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
        ({"hidden_size": None}, "valid size"),
    ],
)
def test_unsupported_models_are_refused_by_name(tiny, tmp_path, changes, words):
    with pytest.raises(RasteerError, match=words):
        Study(edited_copy(tiny, tmp_path, **changes))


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
    with pytest.raises(RasteerError, match="cannot be loaded"):
        Study(path.parent).explain("f(1")


def test_a_model_whose_parts_do_not_sum_is_refused(bench, monkeypatch):
    rows = bench.model.neuron_weights
    monkeypatch.setattr(bench.model, "neuron_weights", lambda layer: 0.5 * rows(layer))
    with pytest.raises(RasteerError, match="do not sum to the logits"):
        check_parts_sum(bench.model, "odd")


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
def test_a_plan_must_fit_the_model(study, bench, plan, words):
    with pytest.raises(RasteerError, match=words):
        study.evaluate(Plan(**{"model": bench.name} | plan))
