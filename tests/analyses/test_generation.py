"""Generation equals its naive form."""

import pytest

from rasteer_core.analyses.steer import generation
from rasteer_core.analyses.steer.continuation import marked_continuation
from rasteer_core.analyses.steer.generation import Generation, complete_all
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import CONTEXT, PROMPT, SCALES, VOCABULARY, plan_for


def test_cached_batched_generation_equals_naive(pair):
    study, reference = pair
    prompts = [PROMPT, "f(1", "#print the string"]
    expected = [spelled(reference, reference.greedy(reference.encode(p), 6, SCALES)) for p in prompts]
    assert complete_all(setup_of(study), prompts, Intervention(SCALES), 6, lambda *_: False) == expected
    seen = []
    found = study.generate(PROMPT, plan_for(study), max_new_tokens=6, on_step=lambda so_far: seen.append(so_far.text))
    assert found.text == expected[0] == seen[-1]
    assert all(found.text.startswith(text) for text in seen)
    assert found.unsteered_text == spelled(reference, reference.greedy(reference.encode(PROMPT), 6))


def test_rows_that_finish_early_do_not_disturb_the_others(setup):
    prompts = [PROMPT, "f(1", "#print the string", "is are"]

    def finished(_, text):
        return sum(map(ord, text)) % 3 == 0

    together = complete_all(setup, prompts, Intervention(SCALES), 8, finished)
    assert together == [complete_all(setup, [prompt], Intervention(SCALES), 8, finished)[0] for prompt in prompts]
    assert len(set(map(len, together))) > 1


def test_the_guard_steers_only_at_a_fault(study, tiny, monkeypatch):
    reference = Reference(tiny())
    monkeypatch.setattr(generation, "is_bracket_fault", lambda text, addition: False)
    calm = study.generate(PROMPT, plan_for(study), max_new_tokens=5, guard=True)
    assert (calm.text, calm.guarded_steps, calm.first_difference) == (calm.unsteered_text, [], None)
    monkeypatch.setattr(generation, "_needs_steering", lambda setup, row, token: not row.tokens)
    found = study.generate("f(1", plan_for(study), max_new_tokens=4, guard=True)
    first = reference.greedy(reference.encode("f(1"), 1, SCALES)
    assert found.guarded_steps == [0]
    assert found.text == spelled(reference, first + reference.greedy(reference.encode("f(1") + first, 3))


def spelled(reference, tokens):
    """A random model writes broken characters, which are shown as their bytes."""
    return Tokenizer(reference.tokenizer, CONTEXT, VOCABULARY).spell(tokens)


def test_a_generation_shows_itself_and_speaks_of_brackets_only_where_there_are_some():
    prose = Generation("(An aside.)\nThe cat", [" sat", " <b>"], [" sat"], [])
    assert "bracket" not in repr(prose) and "not the end of the text" in prose.sentence
    assert len(repr(prose).splitlines()) == 4
    assert "<b>'" not in prose._repr_html_() and "&lt;b&gt;" in prose._repr_html_()
    assert [len(bars.text) for bars in prose.plot().data] == [1, 2]
    assert Generation("The cat", [" sat"], [" sat"], []).sentence == "The model added 1 token."
    assert Generation("f(\n1", [";"], [";"], []).sentence.endswith("brackets unbalanced.")
    assert Generation("x = f", ["()"], ["()"], []).sentence.endswith("brackets balanced.")


@pytest.mark.parametrize(
    ("pieces", "unmatched"),
    [(["))", "\n"], (0, 0)), ([")", "\n", ")"], (1, 0)), (["))", ")", "\n"], (0, 1))],
)
def test_a_continuation_keeps_its_tokens_and_marks_the_brackets_without_a_partner(pieces, unmatched):
    marked = marked_continuation("f(g(1", pieces)
    assert ["".join(text for text, _ in token) for token in marked.tokens] == pieces
    assert (marked.left_open, marked.strays) == unmatched
    assert (("(", True) in marked.prompt) == bool(marked.left_open)
