"""Why a head attends and what kind it is, against plain transformers."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.inspect import attention, figures
from rasteer_core.analyses.inspect.attention import attention_score, head_types, patterns, repeated_sequences
from rasteer_core.components import Component
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of
from tests.tiny import PROMPT, SCALES, WINDOW, small_task

PLAN = Intervention(SCALES)


def plain_attention(reference, tokens, scales=None):
    """[layer, head, query, key]"""
    found = []

    def ask_for_it(module, arguments, options):
        return arguments, options | {"output_attentions": True}

    with ExitStack() as hooks:
        hooks.enter_context(reference.model.register_forward_pre_hook(ask_for_it, with_kwargs=True))
        hooks.enter_context(reference.model.register_forward_hook(lambda *call: found.extend(call[2].attentions)))
        reference.run(list(tokens), scales)
    return torch.cat(found).numpy()


class PlainScores:
    """One layer's attention module, run by itself on streams of our choosing, with its norms' divisors frozen."""

    def __init__(self, reference, tokens, scales, layer):
        modules = {name: module for name, module in reference.model.named_modules() if "vision" not in name}
        path = next(name for name, module in modules.items() if module is reference.attention[layer])
        self.attention = modules[path.rpartition(".")[0]]
        block = modules[path.rpartition(f".{layer}.")[0] + f".{layer}"]
        self.norm = getattr(block, "input_layernorm", None) or getattr(block, "ln_1", None)
        self.calls = {}
        self.inner = [getattr(self.attention, name) for name in ("q_norm", "k_norm") if hasattr(self.attention, name)]

        def keep(module, arguments, options):
            self.calls[module] = arguments, options | dict.fromkeys({"past_key_values", "layer_past"} & set(options))

        with ExitStack() as hooks:
            for module in (block, self.attention, *self.inner):
                hooks.enter_context(module.register_forward_pre_hook(keep, with_kwargs=True))
            _, self.seen = reference.run(list(tokens), scales)
        self.stream = self.calls[block][0][0]

    @staticmethod
    def frozen(norm, true, other):
        """The norm of `other`, with the divisor that `true` has."""
        is_layer_norm = isinstance(norm, torch.nn.LayerNorm)
        if is_layer_norm:
            true, other = (each - each.mean(-1, keepdim=True) for each in (true, other))
        epsilon = getattr(norm, "eps", None) or norm.variance_epsilon
        gain = 1 + norm.weight if "Gemma" in type(norm).__name__ else norm.weight
        return gain * other / (true.square().mean(-1, keepdim=True) + epsilon).sqrt() + (
            norm.bias if is_layer_norm else 0
        )

    def uncapped(self, stream, monkeypatch):
        """[head, query, key], as the scores enter the softmax."""
        found = []
        softmax = torch.nn.functional.softmax
        normed = stream if self.norm is None else self.frozen(self.norm, self.stream, stream)
        arguments, options = self.calls[self.attention]
        with ExitStack() as hooks, monkeypatch.context() as patch:
            patch.setattr("torch.nn.functional.softmax", lambda x, **how: found.append(x) or softmax(x, **how))
            patch.setattr(self.attention, "attn_logit_softcapping", None, raising=False)
            for norm in self.inner:
                true = self.calls[norm][0][0]
                hooks.enter_context(norm.register_forward_hook(lambda m, x, _, true=true: self.frozen(m, true, x[0])))
            if arguments:
                self.attention(normed, *arguments[1:], **options)
            else:
                self.attention(**options | {"hidden_states": normed})
        return found[0][0]


def written_by(reference, seen, name):
    """[token, d_model]"""
    module, columns = reference.slices(name.replace("MLP", "L") + "N0" if "MLP" in name else name)
    columns = slice(None) if "MLP" in name else columns
    output = seen[module][:, columns].double() @ reference.rows(module)[columns]
    if module in reference.gains:
        output = output / (module(seen[module]).square().mean(-1, keepdim=True) + 1e-6).sqrt()
    return output.float()


@pytest.mark.every_family
def test_the_split_of_a_score_equals_taking_each_writer_out(pair, monkeypatch):
    study, reference = pair
    tokens = reference.encode(PROMPT)
    query = len(tokens) - 2
    key = query - 2
    found = attention_score(setup_of(study), Component.parse("L2H3"), Ask(PROMPT), PLAN, query, key).compute()
    plain = PlainScores(reference, tokens, SCALES, 2)
    scores = plain.uncapped(plain.stream, monkeypatch)[3, query]
    others = [place for place in range(1, query + 1) if place != key and scores[place] > -1e6]
    assert len(others) in (query - 1, WINDOW - 1)
    weights = torch.zeros(len(tokens))
    weights[others] = -1 / len(others)
    weights[key] = 1

    def lead(stream):
        return float(plain.uncapped(stream, monkeypatch)[3, query, [key, *others]] @ weights[[key, *others]])

    assert found.lead == pytest.approx(lead(plain.stream), abs=1e-3)
    assert found.attention == pytest.approx(plain_attention(reference, tokens, SCALES)[2, 3, query, key], abs=1e-4)
    by_query, by_key = (table.set_index("name")["value"] for table in (found.query, found.key))
    assert by_key.sum() == pytest.approx(found.lead, abs=1e-3)
    assert set(by_key.index) == {"embedding", "biases", "MLP0", "MLP1", *(f"L{n // 4}H{n % 4}" for n in range(8))}
    assert by_query["L1H3"] == by_key["L1H3"] == 0
    is_query = (torch.arange(len(tokens)) == query)[:, None]
    for name in ("L0H1", "L1H0", "MLP0", "MLP1"):
        written = written_by(reference, plain.seen, name)
        # The query's own token is a key too. So the keys' side is what is lost at all tokens, less the query's side.
        at_query, everywhere = (
            (lead(plain.stream + change) - lead(plain.stream - change)) / 2 for change in (written * is_query, written)
        )
        assert by_query[name] + by_key[name] == pytest.approx(everywhere, abs=2e-3)
        own_key = at_query - by_query[name]
        moved = plain.uncapped(plain.stream + written * ~is_query, monkeypatch)[3, query] - scores
        rest = [key, *others[:-1]]
        assert by_key[name] == pytest.approx(own_key + float(moved[rest] @ weights[rest]), abs=2e-3)
        moved = plain.uncapped(plain.stream + written * is_query, monkeypatch)[3, query] - scores
        earlier = attention_score(setup_of(study), Component.parse("L2H3"), Ask(PROMPT), PLAN, query, key - 1).compute()
        # Between two keys that are not the query's token, only the query's side differs.
        difference = (by_query[name] - earlier.query.set_index("name")["value"][name]) / (1 + 1 / len(others))
        assert difference == pytest.approx(float(moved[key] - moved[key - 1]), abs=2e-3)


def test_types_and_small_maps_equal_plain_attention_under_a_plan(pair, monkeypatch):
    study, reference = pair
    setup = setup_of(study)
    sequences = repeated_sequences(setup)
    assert all(len(each) == 51 and each[1:26] == each[26:] and len(set(each)) == 26 for each in sequences)
    plain = np.mean([plain_attention(reference, each, SCALES) for each in sequences], 0)
    second = np.arange(26, 51)
    expected = np.stack([plain[:, :, second, second - back].mean(-1) for back in (1, 25, 24)], -1)
    assert head_types(setup, PLAN).compute().scores == pytest.approx(expected, abs=1e-4)

    whole = plain_attention(reference, reference.encode(PROMPT), SCALES)
    assert patterns(setup, Ask(PROMPT), PLAN).compute().attention == pytest.approx(whole, abs=1e-4)
    monkeypatch.setattr(attention, "_MOST_CELLS", 12 * 3**2)
    pooled = patterns(setup, Ask(PROMPT)).compute()
    _, middle, last = pooled.starts
    whole = plain_attention(reference, reference.encode(PROMPT))
    assert pooled.attention[..., 2, 1] == pytest.approx(whole[..., last:, middle:last].sum(-1).mean(-1), abs=1e-4)


def test_a_small_map_lies_under_its_heads_name():
    maps = np.zeros((2, 3, 4, 4))
    maps[1, 2, 3, 1] = 1
    chart = figures.every_head(maps, range(4), 760)
    mosaic = chart.figure.to_dict()["data"][0]
    side = round(1 / mosaic["dx"])
    assert chart.data.query("attention == 1").to_numpy().tolist() == [["L1H2", 3, 1, 1.0]]
    assert (round(mosaic["x0"] + (2 * side + 1) * mosaic["dx"]), round(mosaic["y0"] + side * mosaic["dy"])) == (2, 1)


def test_the_command_splits_the_last_tokens_favourite_by_default(rasteer, tiny):
    found = rasteer("inspect", tiny(), "L1H2", "--prompt", PROMPT)
    score = found["attention_score"]
    last = np.array(found["attention"][-1])
    assert (score["query_position"], score["key_position"]) == (len(last) - 1, 1 + last[1:].argmax())
    assert sum(row["value"] for row in score["key"]) == pytest.approx(score["lead"], abs=1e-3)
    assert list(found["head_type"]) == ["previous_token", "duplicate_token", "induction"]
    assert f"from position {len(last) - 1} to {score['key_position']}," in found["methods"]
    chosen = rasteer("inspect", tiny(), "L1H2", "--prompt", PROMPT, "--query", 4, "--key", 0)["attention_score"]
    assert chosen["attention"] == pytest.approx(found["attention"][4][0])
    assert rasteer("inspect", tiny(), "L1H2", "--prompt", "(")["attention_score"] is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("L1H2", {"query": 99}, "no token 99 to be the query"),
        ("L1H2", {"query": -1}, "no token -1 to be the query"),
        ("L1H2", {"query": 3, "key": 4}, "Choose a key from 0 to 3"),
        ("L1H2", {"query": 1}, "no other token"),
        ("L1H2", {"key": 1.5}, "must be a position"),
        ("L1N2", {"key": 1}, "does not attend"),
    ],
)
def test_a_cell_that_has_no_score_is_refused(study, name, options, message):
    with pytest.raises(RasteerError, match=message):
        study.inspect(name, PROMPT, **options)


def test_a_key_outside_the_window_is_refused(tiny):
    with pytest.raises(RasteerError, match="Choose a key from 3 to 7"):
        Study(tiny("mistral"), small_task()).inspect("L1H2", PROMPT, query=7, key=2)


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2s_published_heads():
    setup = setup_of(Study("openai-community/gpt2"))
    ask = Ask("When Mary and John went to the store, John gave a drink to")
    for name, cell, lead, by_query, by_key in (
        ("L9H9", (14, 2), 6.29, {"L8H3": 1.64, "L8H6": 1.40, "L7H3": 0.65}, {"L0H9": 0.46}),
        ("L5H5", (10, 5), 7.99, {"L3H0": 1.77}, {"L4H11": 2.18, "L3H7": 1.59}),
    ):
        found = attention_score(setup, Component.parse(name), ask, UNSTEERED, *cell).compute()
        assert found.lead == pytest.approx(lead, abs=0.01)
        for table, leaders in ((found.query, by_query), (found.key, by_key)):
            heads = table[table["name"].str.contains("H")].nlargest(len(leaders), "value")
            assert dict(heads.to_numpy()) == pytest.approx(leaders, abs=0.01)
    types = head_types(setup).compute().table
    for column, scores in (
        ("previous_token", {"L4H11": 0.99}),
        ("duplicate_token", {"L3H0": 0.65, "L0H5": 0.63}),
        ("induction", {"L5H5": 0.94, "L7H10": 0.89, "L6H9": 0.89, "L5H1": 0.86}),
    ):
        assert dict(types[column][list(scores)]) == pytest.approx(scores, abs=0.05)
        assert set(types["type"][list(scores)]) == {attention.TYPES[column]}
