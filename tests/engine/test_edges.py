"""Cutting and scoring edges, against hooks written by hand on plain transformers."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.circuit.edge_scores import graph_of
from rasteer_core.analyses.circuit.graph import Graph
from rasteer_core.analyses.circuit.passes import edges
from rasteer_core.analyses.trace.passes.mapping import patch_each_place
from rasteer_core.engine.pairing import pair_up
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.method.row import Row
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import small_task

REFUSED = {"gemma2": "Gemma 2", "gemma3": "Gemma 3", "gemma3-multimodal": "Gemma 3", "olmo2": "OLMo 2"}
# Longer than the tiny models' windows, and of two lengths.
TEXTS = [("print(str(str(42", "print(str+str(42"), ("f(g(1, 2", "h(g(3, 2")]


def rows_of(reference, texts=TEXTS):
    right, wrong = reference.tokenizer.convert_tokens_to_ids(["))", ")"])
    encoded = ((tuple(reference.encode(text)) for text in both) for both in texts)
    return [Row(clean, ((right,),), ((wrong,),), other) for clean, other in encoded]


class ByHand:
    """One prompt at a time. To change one head's query, key or value, the block's norm and projection are run again."""

    def __init__(self, reference, pair):
        self.reference = reference
        self.pair = pair
        (self.blocks,) = [part for part in reference.model.modules() if isinstance(part, torch.nn.ModuleList)]

    def run(self, tokens, before=(), after=()):
        with ExitStack() as undo:
            for module, hook in before:
                undo.enter_context(module.register_forward_pre_hook(partial(self.on_first_input, hook)))
            for module, hook in after:
                undo.enter_context(module.register_forward_hook(lambda _, x, y, hook=hook: hook(y)))
            logits = self.reference.model(torch.tensor([tokens]), use_cache=False).logits[0, -1]
        return float(logits[self.pair.deciding.expected] - logits[self.pair.deciding.rival])

    @staticmethod
    def on_first_input(hook, _, inputs):
        changed = hook(inputs[0])
        return None if changed is None else (changed, *inputs[1:])

    def entering(self, module, tokens):
        seen = []
        self.run(tokens, before=[(module, seen.append)])
        return seen[0]

    def change(self, source):
        """Its output on the prompt, less that on the counterfactual."""
        if source == "embed":
            return self.entering(self.blocks[0], self.pair.clean) - self.entering(self.blocks[0], self.pair[1])
        is_mlp = source.startswith("MLP")
        module, columns = (self.reference.mlp[int(source[3:])], ...) if is_mlp else self.reference.slices(source)
        clean, other = (self.entering(module, tokens) for tokens in self.pair[:2])
        mixed = other.clone()
        mixed[0, :, columns] = clean[0, :, columns]
        return module(mixed) - module(other)

    def margin_without(self, source, destination, share=1.0):
        change = share * self.change(source)
        if destination == "logits":
            final = self.named(self.reference.model, "ln_f", "final_layer_norm", "final_layernorm", "model.norm")
            return self.run(self.pair.clean, before=[(final, lambda stream: stream - change)])
        block = self.blocks[int(destination[3] if destination.startswith("MLP") else destination[1])]
        first_norm = self.named(block, "ln_1", "input_layernorm")
        if destination.startswith("MLP"):
            norm = self.named(block, "ln_2", "post_attention_layernorm") or first_norm
            normed = norm(self.entering(norm, self.pair.clean) - change)
            return self.run(self.pair.clean, before=[(block.mlp, lambda _: normed)])
        # A head's z depends on nothing but its own query, key and value. So all heads may take the changed one.
        normed = first_norm(self.entering(first_norm, self.pair.clean) - change)
        head, port = destination.split(".")
        projection, is_port = self.projection(block, port)
        changed = projection(normed)
        output, columns = self.reference.slices(head)
        seen = []
        self.run(self.pair.clean, [(output, seen.append)], [(projection, lambda y: torch.where(is_port, changed, y))])

        def one_head(z):
            z = z.clone()
            z[0, :, columns] = seen[0][0, :, columns]
            return z

        return self.run(self.pair.clean, before=[(output, one_head)])

    def projection(self, block, port):
        """The module, and which of its outputs are this port."""
        if module := self.named(block, f".{port}_proj"):
            return module, torch.tensor(True)
        ports = {
            "c_attn": torch.arange(3).repeat_interleave(32),
            "query_key_value": torch.arange(3).repeat_interleave(8).repeat(4),
            "qkv_proj": torch.arange(3).repeat_interleave(torch.tensor([32, 16, 16])),
        }
        name = next(name for name in ports if self.named(block, name))
        return self.named(block, name), ports[name] == "qkv".index(port)

    @staticmethod
    def named(owner, *endings):
        return next((module for name, module in owner.named_modules() if name.endswith(endings)), None)


@pytest.mark.every_family
@pytest.mark.slow
def test_cuts_and_scores_equal_hooks_by_hand_or_the_family_is_refused(pair, family):
    setup, reference = setup_of(pair[0]), pair[1]
    if family in REFUSED:
        with pytest.raises(RasteerError, match=REFUSED[family]):
            graph_of(setup)
        return
    graph = graph_of(setup)
    pairs, _ = pair_up(setup.runner, rows_of(reference))
    by_hand = [ByHand(reference, both) for both in pairs]
    chosen = [("embed", "L0H1.v"), ("L0H2", "L1H3.k"), ("MLP1", "L2H0.q"), ("L1H1", "L2H2.v"), ("L0H3", "MLP1")]
    chosen += [("MLP1", "MLP2"), ("MLP2", "logits"), ("L1H0", "logits")]
    numbers = list(map(graph.ends(np.arange(graph.size)).index, chosen))
    cuts = [graph.cutting([]), graph.keeping([]), *(graph.cutting([number]) for number in numbers)]
    expected = [
        [hand.run(hand.pair.clean), hand.run(hand.pair.counterfactual), *(hand.margin_without(*e) for e in chosen)]
        for hand in by_hand
    ]
    assert np.abs(np.array(expected)[:, 1:] - np.array(expected)[:, :1]).max(0).min() > 1e-3
    np.testing.assert_allclose(edges.cut_edges(setup.runner, graph, pairs, cuts), expected, atol=2e-4)

    def slope(hand, edge):
        return (hand.margin_without(*edge, share=-0.02) - hand.margin_without(*edge, share=0.02)) / 0.04

    slopes = [np.mean([slope(hand, edge) for hand in by_hand]) for edge in chosen]
    np.testing.assert_allclose(edges.score_edges(setup.runner, graph, pairs, 1)[numbers], slopes, rtol=0.02, atol=5e-4)
    # The model is left as it was found.
    np.testing.assert_allclose(pair_up(setup.runner, rows_of(reference))[1].T, np.array(expected)[:, :2], atol=2e-4)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.slow
def test_the_embeddings_scores_sum_to_the_whole_change_however_the_steps_are_chunked(tiny, name, monkeypatch):
    """Integrated gradients are complete: every path starts with an edge from the embedding."""
    setup, reference = setup_of(Study(tiny(name), small_task())), Reference(tiny(name))
    graph = graph_of(setup)
    pairs, (clean, counterfactual) = pair_up(setup.runner, rows_of(reference))
    from_embedding = [source == "embed" for source, _ in graph.ends(np.arange(graph.size))]
    scores = edges.score_edges(setup.runner, graph, pairs, 400)
    assert scores[from_embedding].sum() == pytest.approx(np.mean(clean - counterfactual), abs=0.02)
    together = edges.score_edges(setup.runner, graph, pairs, 5)
    monkeypatch.setattr(setup.runner, "chunk_tokens", 4)
    np.testing.assert_allclose(edges.score_edges(setup.runner, graph, pairs, 5), together, atol=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.slow
def test_smaller_weights_are_cut_and_scored_about_the_same(tiny, name, dtype):
    rows = rows_of(Reference(tiny(name)))
    exact, small = (setup_of(Study(tiny(name), small_task(), dtype=kind)) for kind in ("float32", dtype))
    graph = graph_of(small)
    pairs, margins = pair_up(small.runner, rows)
    ends = edges.cut_edges(small.runner, graph, pairs, [graph.cutting([]), graph.keeping([])])
    np.testing.assert_allclose(ends.T, margins, atol=0.02)
    scores = [edges.score_edges(setup.runner, graph, pairs, 2) for setup in (exact, small)]
    assert np.corrcoef(scores)[0, 1] > 0.98


def test_a_pair_of_two_lengths_is_cut_and_scored_at_its_last_token(setup, tiny):
    graph = graph_of(setup)
    rows = rows_of(Reference(tiny()), [("x = f([1, 2", "[f(1, 3"), ("f(4", "g(h(1, 2")])
    pairs, margins = pair_up(setup.runner, rows)
    ends = edges.cut_edges(setup.runner, graph, pairs, [graph.cutting([]), graph.keeping([])])
    np.testing.assert_allclose(ends.T, margins, atol=2e-4)
    scores = edges.score_edges(setup.runner, graph, pairs, 1)
    small = np.argsort(-abs(scores))[20:60]
    lost = margins[0].mean() - edges.cut_edges(setup.runner, graph, pairs, [graph.cutting([e]) for e in small]).mean(0)
    assert np.corrcoef(scores[small], lost)[0, 1] > 0.5


def test_the_number_of_edges():
    assert Graph(12, 12, parallel=False).size == 32_491
    assert Graph(12, 12, parallel=True).size == 32_491 - 12 * 12


def test_a_graph_too_large_is_refused(setup):
    with pytest.raises(OutOfMemoryError, match="edges need about"):
        edges.require_room(setup.runner.model, Graph(400, 400, parallel=False), 10)


@pytest.mark.slow
def test_the_map_equals_hooks_by_hand(pair):
    setup, reference = setup_of(pair[0]), pair[1]
    (both,), _ = pair_up(setup.runner, rows_of(reference, TEXTS[:1]))
    hand = ByHand(reference, both)

    def lost(module, position):
        other = hand.entering(module, both.counterfactual)
        is_here = (torch.arange(len(both.clean)) == position)[:, None]
        return both.deciding.margin - hand.run(both.clean, before=[(module, lambda x: torch.where(is_here, other, x))])

    expected = [
        [[lost(module, position) for position in range(both.shared, len(both.clean))] for module in modules]
        for modules in (hand.blocks, reference.attention, reference.mlp)
    ]
    assert np.abs(expected).max((1, 2)).min() > 0.01
    np.testing.assert_allclose(patch_each_place(setup.runner, both), expected, atol=2e-4)
