"""Routes between tokens, against plain transformers."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.analyses.trace.trace import answer, routes
from rasteer_core.engine import pairing
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import SCALES, logits_of, small_task

# The change lies further from the end than the tiny models' windows reach.
PROMPT = "f(g(1, 2"
OTHER = "f+g(1, 2"
BETWEEN = Ask(PROMPT, "))", ")")


class ByHand:
    """One layer at a time: run the model, read that layer's pattern and values, and write its z anew."""

    def __init__(self, reference, scales):
        self.reference = reference
        self.scales = scales
        self.answers = reference.tokenizer.convert_tokens_to_ids(["))", ")"])
        self.layers = range(len(reference.attention))
        self.prompt = reference.encode(PROMPT)
        self.other = reference.encode(OTHER)

    def run(self, tokens, written=(), embedding=None):
        """The margin, and by layer the messages' two factors and z. All three are before a head's scale."""
        reference = self.reference
        seen = []

        def enter(module, arguments):
            value = arguments[0].clone()
            if module in reference.attention:
                value = written[len(seen)].flatten(1)[None] if len(seen) < len(written) else value
                seen.append(value)
            factors = torch.ones(value.shape[-1])
            for name, scale in self.scales.items():
                own, columns = reference.slices(name)
                factors[columns if own is module else slice(0)] = scale
            return value * factors

        cache = transformers.DynamicCache()
        with ExitStack() as hooks:
            for module in reference.attention + reference.mlp:
                hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(reference.model.get_input_embeddings().register_forward_hook(lambda *_: embedding))
            output = reference.model(torch.tensor([tokens]), output_attentions=True, past_key_values=cache)
        values = [layer.values[0] for layer in cache.layers]
        values = [v.repeat_interleave(reference.heads // len(v), 0) for v in values]
        right, wrong = output.logits[0, -1, self.answers]
        return right - wrong, [pattern[0] for pattern in output.attentions], values, seen

    def margin(self, z_of):
        written = []
        for layer in self.layers:
            _, patterns, values, _ = self.run(self.prompt, written)
            written.append(z_of(layer, patterns[layer], values[layer]).transpose(0, 1))
        return float(self.run(self.prompt, written)[0])

    def cut(self, pairs):
        _, patterns, values, _ = self.run(self.other)
        cut = self.mask(pairs)
        return self.margin(lambda layer, p, v: (p * (1 - cut)) @ v + (patterns[layer] * cut) @ values[layer])

    def blocked(self, pairs):
        kept = 1 - self.mask(pairs)
        return self.margin(lambda _, p, v: (p * kept / (p * kept).sum(-1, keepdim=True)) @ v)

    def mask(self, pairs):
        mask = torch.zeros(len(self.prompt), len(self.prompt))
        for source, destination in pairs:
            mask[destination, source] = 1
        return mask

    def scores(self):
        """[whole or values, layer, head, destination, source]"""
        start, end = (self.reference.model.get_input_embeddings()(torch.tensor([t])) for t in (self.other, self.prompt))
        gradients = 0
        for step in range(1, 6):
            margin, _, _, z = self.run(self.prompt, embedding=start.lerp(end, step / 5).requires_grad_())
            gradients += torch.cat(torch.autograd.grad(margin, z)).unflatten(2, (self.reference.heads, -1)) / 5
        (p, v), (other_p, other_v) = (map(torch.stack, self.run(tokens)[1:3]) for tokens in (self.prompt, self.other))

        def along(pattern, values):
            return torch.einsum("lihe,lhij,lhje->lhij", gradients, pattern, values)

        return torch.stack([along(p, v) - along(other_p, other_v), along((p + other_p) / 2, v - other_v)]).numpy()


@pytest.mark.every_family
def test_scores_cuts_and_blocks_under_a_plan_equal_plain_transformers(pair):
    study, reference = pair
    setup = setup_of(study)
    steering = setup.intervention_of(Plan(setup.name, SCALES))
    hand = ByHand(reference, SCALES)
    found = routes(setup, BETWEEN, Change(OTHER), steering).compute()
    table = found.table
    expected = hand.scores()[..., table["destination"], table["source"]]
    size = np.abs(expected).max()
    assert size > 1e-3 and table["score"].abs().is_monotonic_decreasing
    np.testing.assert_allclose(found.by_head.sum(1), expected[0].transpose(2, 0, 1), atol=2e-3 * size)
    np.testing.assert_allclose(table[["score", "values"]].T, expected.sum((1, 2)), atol=5e-3 * size)
    np.testing.assert_allclose(table["score"], table["values"] + table["pattern"])

    largest = found.largest(len(table))
    assert table["real"][0] == pytest.approx(found.margin - hand.cut(largest[:1]), abs=2e-4)
    assert table["real"].notna().tolist() == [rank < 10 for rank in range(len(table))]
    # The last tokens are the same, so with every route cut the margin is the counterfactual's.
    assert found.through_routes == pytest.approx(found.margin - float(hand.run(hand.other)[0]), abs=2e-4)

    last = len(hand.prompt) - 1
    blocked = answer(setup, found, [Route(2), Route(last - 1, last)], steering).compute()
    by_hand = hand.blocked([(last - 1, last), *((2, later) for later in range(3, last + 1))])
    assert blocked.margin == pytest.approx(by_hand, abs=2e-4) and abs(by_hand - found.margin) > 1e-3


@pytest.fixture
def telling(study):
    """A random model follows no task, so this is the pair of letters that the counterfactual moves most."""
    tokenizer = setup_of(study).tokenizer
    letters = "abcdefghijklmnopqrstuvwxyz"
    ours, theirs = (logits_of(study, tokenizer.encode(text, bos=True)) for text in (PROMPT, OTHER))
    moved = (ours - theirs)[[tokenizer.token_of(letter) for letter in letters]]
    return {"counterfactual": OTHER, "expect": letters[moved.argmax()], "against": letters[moved.argmin()]}


@pytest.mark.slow
def test_the_curve_is_of_real_cuts_and_survives_small_chunks(study, tiny, telling, monkeypatch):
    monkeypatch.setattr(setup_of(study).runner, "chunk_tokens", 16)
    found = study.trace(PROMPT, **telling)
    hand = ByHand(Reference(tiny()), {})
    hand.answers = [found.expected_id, found.rival_id]
    curve = found.curve.set_index("routes")
    everything = found.largest(len(found.table))
    attention = sum(pattern.sum(0) for pattern in hand.run(hand.prompt)[1])
    watched = sorted((route for route in everything if route.source >= 2), key=lambda route: -attention[route[::-1]])
    for column, kept in (("faithfulness", everything[:4]), ("attention", watched[:4])):
        margin = hand.cut(set(everything) - set(kept))
        assert curve[column][4] == pytest.approx((margin - found.counterfactual_margin) / found.effect, abs=1e-3)
    assert curve.iloc[-1].tolist() == [1, 1, 1] and curve.index[-1] == len(everything) == sum(range(3, 10))
    np.testing.assert_allclose(found.table["score"][0], hand.scores()[0].sum((0, 1))[everything[0][::-1]], rtol=1e-3)
    assert found.direct == pytest.approx(found.margin - hand.cut([(2, 8)]), abs=2e-4)
    # One token differs, so patching it as it enters the model gives the counterfactual's run.
    assert found.map.lost[0, 0, 0] == pytest.approx(found.effect, abs=1e-4)
    assert "each of the 42 routes" in found.procedure() and "The last token" in repr(found)
    assert all(found.plot(name).layout for name in ("routes", "faithfulness", "map"))


@pytest.mark.slow
def test_the_counterfactual_is_typed_the_rows_own_or_a_bracket(study, tiny):
    def traced(prompt, on=study, **change):
        return routes(setup_of(on), Ask(prompt), Change(**change)).compute()

    found = traced("f(g(h(1), 2", bracket=4)
    assert (found.counterfactual, found.expected, found.rival) == ("f(g+h(1), 2", "))", ")")
    assert found.brackets == [2, 4]
    # Not the doubled bracket, which the paper's baseline takes.
    assert "+" in traced(small_task().examples[1].prompt).counterfactual
    rows = [{"prompt": f"a b {n} c", "answer": "d", "counterfactual": f"e b {n} c"} for n in range(10)]
    assert traced("a b 1 c", Study(tiny(), rows, device="cpu")).counterfactual == "e b 1 c"


@pytest.mark.parametrize(
    ("margins", "chosen", "is_ignored"),
    [((0.1, -1, -2), 4, False), ((-1, -2, -3), 2, False), ((0.1, 2, 0), 4, False), ((0.1, 0, -0.1), 2, True)],
)
def test_the_bracket_is_the_outermost_that_matters(setup, monkeypatch, margins, chosen, is_ignored):
    pair_up = pairing.pair_up

    def moved(*arguments):
        pairs, (own, _) = pair_up(*arguments)
        return pairs, np.array([own, own + margins])

    monkeypatch.setattr(pairing, "pair_up", moved)
    found = routes(setup, Ask("f(g(h(1")).compute()
    assert found.changed == [chosen]
    assert ("ignores the first «(»" in found.sentence) == is_ignored


@pytest.mark.parametrize(
    ("prompt", "options", "reason"),
    [
        ("f(1", {"counterfactual": "f(12"}, "has 5 tokens"),
        ("f(1", {"counterfactual": "f(1"}, "prompt itself"),
        ("f(1", {"counterfactual": ""}, "is empty"),
        ("f(1", {"counterfactual": "f(2", "bracket": 2}, "not both"),
        ("f(1", {"bracket": 1}, "Choose from 2"),
        ("f 1", {}, "no open"),
        ("f(" + "1" * 65, {}, "65 tokens follow .* at most 64"),
        ("f(1", {"block": ["a:b"]}, "not a route"),
        ("f(1", {"block": [-1]}, "not a route"),
        ("f(1", {"block": [(1, 4)]}, "from 0 to 3"),
        ("f(1", {"block": ["3:1"]}, "source first"),
        ("f(1", {"block": [0, "1:1"]}, "token 1 nothing to attend to"),
    ],
)
def test_bad_input_is_refused_and_a_bad_counterfactual_before_any_forward(study, prompt, options, reason):
    model = setup_of(study).runner.model
    before = model.forwards
    with pytest.raises(RasteerError, match=reason):
        study.trace(prompt, **options)
    assert "block" in options or model.forwards == before


@pytest.mark.slow
def test_the_command_gives_the_fields_and_a_block_takes_one_forward(rasteer, tiny, study):
    arguments = ("trace", tiny(), "--prompt", PROMPT, "--bracket", 2, "--device", "cpu")
    plain = rasteer(*arguments)
    model = setup_of(study).runner.model
    before = model.forwards
    fields = rasteer(*arguments, "--block", "2", "--block", "4:8")
    assert model.forwards == before + 1
    assert plain["blocked_margin"] is None and abs(fields["blocked_margin"] - fields["margin"]) > 1e-3
    assert fields["counterfactual"] == OTHER and fields["provenance"]["settings"]["blocks"] == ["2", "4:8"]
    first = fields["routes"][0]
    assert sum(head["score"] for head in first["heads"]) == pytest.approx(first["score"], abs=1e-5)
    assert fields["routes"][10]["real"] is None and len(fields["map"]) == 3 * 3 * 7
    assert set(fields["curve"][0]) == {"routes", "faithfulness", "attention", "random"}


def test_the_drawing_keeps_text_as_text_and_moves_nothing_with_the_count(setup):
    found = routes(setup, Ask("<b>&" * 12 + PROMPT)).compute()
    few, many = (found.drawing(count, ["3"], width=360) for count in (2, 12))
    assert [glyph.strokes for glyph in few.glyphs] == [glyph.strokes for glyph in many.glyphs]
    assert sum(glyph.is_shown for glyph in few.glyphs if "route" in glyph.data) == 2
    assert "<b>" not in few.svg and "&lt;b&gt;" in few.svg and "blocked" in few.svg


@pytest.fixture
def gpt2():
    return setup_of(Study("openai-community/gpt2"))


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_counts_at_the_inner_bracket(gpt2):
    found = routes(gpt2, Ask("#print the string 527\nprint(str(527")).compute()
    assert (found.margin, found.counterfactual_margin) == pytest.approx((2.51, -3.04), abs=0.01)
    expected = {
        (11, 13): (3.21, 3.15, 0.06, 4.14),
        (10, 11): (0.96, 0.73, 0.23, 0.64),
        (9, 10): (0.94, 1.02, -0.08, 0.77),
        (9, 11): (0.91, 1.25, -0.34, 0.86),
        (9, 13): (0.40, 0.61, -0.22, 0.27),
    }
    table = found.table.set_index(["source", "destination"])[["score", "values", "pattern", "real"]]
    np.testing.assert_allclose(table.loc[list(expected)], list(expected.values()), atol=0.015)
    heads = found.heads(11, 13).head(3)
    assert dict(zip(heads["name"], heads["score"], strict=True)) == pytest.approx(
        {"L9H10": 1.51, "L10H3": 1.20, "L8H0": -0.73}, abs=0.01
    )
    curve = found.curve.set_index("routes")
    np.testing.assert_allclose(curve["faithfulness"][[4, 8, 16, 32, 60]], [0.80, 0.89, 0.95, 0.99, 1], atol=0.01)
    np.testing.assert_allclose(curve["attention"][[4, 8, 16]], [0.19, 0.42, 0.93], atol=0.015)
    blocked = [answer(gpt2, found, [Route.parse(block)]).compute().margin for block in ("9:13", "9", "11:13")]
    assert blocked == pytest.approx([2.45, -3.52, -2.48], abs=0.01)
    assert found.sentence == (
        "The last token gets «))» mostly from the second «(», and hardly reads the first «(» directly."
    )


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_on_three_and_four_brackets_and_on_the_indirect_object(gpt2):
    def kept(found):
        return found.curve.set_index("routes")["faithfulness"][[4, 8, 16, 32]].tolist()

    three = routes(gpt2, Ask("#print the string 527\nprint(str(str(527")).compute()
    assert three.largest(3) == [(11, 15), (9, 10), (9, 13)]
    np.testing.assert_allclose(three.table[["score", "real"]][:3], [[0.76, 0.77], [0.4, 0.57], [0.33, 0.32]], atol=0.01)
    assert kept(three) == pytest.approx([-0.01, 0.56, 0.78, 0.88], abs=0.01)
    four = routes(gpt2, Ask("#print the string 527\nprint(str(str(str(527"), Change(bracket=9)).compute()
    assert abs(four.effect) == pytest.approx(0.05, abs=0.01) and "ignores the first «(»" in four.sentence
    text = "When Mary and John went to the store, {} gave a drink to"
    names = routes(gpt2, Ask(text.format("John"), " Mary", " John"), Change(text.format("Mary"))).compute()
    assert names.table.loc[0, ["source", "destination", "score", "real"]].tolist() == pytest.approx(
        [10, 14, 4.33, 5.10], abs=0.01
    )
    assert set(names.heads(10, 14)["name"][:3]) == {"L8H10", "L8H6", "L7H9"}
    assert kept(names) == pytest.approx([0.22, 0.32, 0.99, 1.00], abs=0.01)
    assert "reads that changed token directly" in names.sentence


def test_it_says_when_a_files_own_counterfactual_is_passed_over(tiny):
    rows = [{"prompt": f"f(g({n}", "answer": ")" * (1 + n % 2), "counterfactual": f"f({n}"} for n in range(10)]
    study = Study(tiny(), rows)
    assert "own counterfactual" in study.trace("f(g(1").warnings[-1]
    assert not study.trace("f(g(1", bracket=2).warnings
