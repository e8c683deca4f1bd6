"""Single prompts on the real GPT-2 Small. None needs a scan."""

import pytest

from rasteer_core import Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.components import Component
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import paper_template

pytestmark = pytest.mark.real
GPT2 = "openai-community/gpt2"


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RASTEER_CACHE", str(tmp_path_factory.mktemp("cache")))
        return Study(GPT2)


@pytest.mark.parametrize(
    ("prompt", "expected", "warning"),
    [
        ("f([g(1", ")])", "2 tokens"),
        ('print(")"', ")", "join"),
        ("a(b(c(d(e(1", ")))))", "2 tokens"),
        ("print(1)", None, "No bracket is open"),
        ("x) + f(1", ")", "stray"),
        ("f(1,\n  g(2", "))", None),
        ("f(1 ", ")", "white space"),
        ("f(1\n", ")", "white space"),
        ("x = 1\r\nf(g(1", "))", "Windows"),
        ("\tf(\tg(1", "))", None),
        ("# 🙂 (\nf(1", ")", None),
        ("<|endoftext|>f(1", ")", None),
        ("f(" + "1, " * 498 + "2", ")", None),
        ("**a** <img src=x> [b](c", ")", None),
        ("f('it", None, "inside a string"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_awkward_prompts(gpt2, prompt, expected, warning):
    found = explain(setup_of(gpt2), Ask(prompt)).compute()
    assert found.answer == expected
    assert warning in " ".join(found.warnings) if warning else found.warnings == []
    assert found.tokens.count("<|endoftext|>") == 1
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=1e-3)


def test_arithmetic_drops_split_answers_and_still_fills_its_splits(gpt2):
    task = setup_of(Study(GPT2, "add")).encoded
    assert [len(task.split(name)) for name in ("train", "dev", "test")] == [750, 350, 350]
    assert {len(item.right[0]) for item in task.rows} == {1}
    assert "dropped" in task.notes[0]


def test_who_wrote_the_margin_and_what_would_change_it(gpt2):
    found, seen = gpt2.explain(paper_template(3, 527)), gpt2.inspect("L9H10", paper_template(3, 527))
    heads = [Component.parse(name) for name in ("L9H10", "L8H0", "L7H4", "L1H10")]
    assert list(map(found.part, heads)) == pytest.approx([-0.084, 0.839, -0.428, 0.133], abs=2e-3)
    assert list(map(found.gradient.of, heads)) == pytest.approx([0.841, -0.396, -0.220, -0.696], abs=2e-3)
    sources = [found.head_sources[8, 0, 13], found.head_sources[7, 4, 14], *found.sources[13:15]]
    assert sources == pytest.approx([0.404, -0.287, 0.350, -0.650], abs=2e-3)
    through = seen.through.set_index("name")["change"]
    assert through[["L9H10", "MLP10", "MLP9", "MLP11"]].tolist() == pytest.approx(
        [-0.040, 0.216, 0.094, 0.066], abs=2e-3
    )
    assert found.margin + through.sum() == pytest.approx(0.218, abs=2e-3)
    assert {"MLP9", "MLP10", "MLP11"} <= set(seen.charts()["pathways"]().data.query("side != 'fed by'")["name"])


def test_typing_the_closers_that_are_due_changes_nothing(gpt2):
    prompt = "foo(a);\nfoo(b);\nfoo(c"
    for expect in (None, ")"):
        found = gpt2.explain(prompt, expect=expect)
        assert (found.said, found.bracket_outcome, found.verdict) == (");", "right", "right")
    chosen = gpt2.explain(prompt, expect=")", against=");")
    assert (chosen.expected, chosen.rival, chosen.is_right) == (")", ");", True)
    assert chosen.margin < 0


def test_typed_prompts_are_judged_fairly(gpt2):
    found = gpt2.explain("for i in range(10")
    assert (found.verdict, found.expected) == ("right", "):")
    assert found.margin > 0
    one_too_many, six = (gpt2.explain(prompt) for prompt in ("print(len(list(range(10", "print(str(str(str(str(42"))
    assert (one_too_many.line.text, one_too_many.line.balanced) == (")))));", False)
    assert one_too_many.bracket_outcome == "wrong"
    assert (six.line.text.count(")"), six.is_right, six.bracket_outcome, six.verdict) == (6, False, "wrong", None)
    assert "lack its leading space" in gpt2.explain("the President of the United", expect="States").warnings[0]
    assert "\ufffd" not in gpt2.explain("中华人民共和", expect="国").sentence


@pytest.mark.parametrize(
    ("prompt", "expect", "fed", "said"),
    [
        ("The Statue of Liberty stands in the harbour of", " New Delhi", " New", " New York"),
        ("😀" * 6, "😡", r"\xf0\x9f\x98", "😀"),
    ],
)
def test_an_answer_is_judged_whole(gpt2, prompt, expect, fed, said):
    found = gpt2.explain(prompt, expect=expect)
    assert (found.is_right, found.fed, found.said) == (False, fed, said)
    assert found.margin < 0
