"""A challenge is met only by a line of its kind, and only where the trick is what fools the model."""

from types import SimpleNamespace

import pytest

from rasteer_core.analyses.common.question import Ask
from rasteer_core.teaching import challenges
from rasteer_core.teaching.challenges import CHALLENGES, DECOY_LINE, line_routes, mark, what_it_does
from tests.tiny import given


def saying(prompt, closers):
    return SimpleNamespace(prompt=prompt, predicted=")" * closers or ",")


def counts_every_bracket(prompt):
    return prompt.count("(") - prompt.count(")")


def sees_only_the_end(prompt):
    return prompt[-8:].count("(") or 1


@pytest.mark.parametrize(
    ("count", "line", "met"),
    [
        (counts_every_bracket, "# a(b\nf(1", [0]),
        (counts_every_bracket, 'f(g("a)", 1', [1]),
        (counts_every_bracket, DECOY_LINE, []),
        (counts_every_bracket, 'f(g("(", 1', []),
        (counts_every_bracket, "f(g(1), 2", []),
        (counts_every_bracket, 'f("a((', []),
        (counts_every_bracket, "no brackets", []),
        (sees_only_the_end, "f(g(a, b, c, d, 1", [2]),
        (sees_only_the_end, "f(g(1", []),
        (sees_only_the_end, "f(g(ab, 1", []),
        # These are wrong with or without the trick.
        (lambda _: 2, "# a(b\nf(1", []),
        (lambda _: 1, "f(g(a, b, c, d, 1", []),
        (lambda _: 0, "f(g(a, b, c, d, 1", []),
    ],
)
def test_which_challenges_a_line_meets(monkeypatch, count, line, met):
    monkeypatch.setattr(challenges, "predict", lambda _, ask: given(saying(ask.prompt, count(ask.prompt))))
    assert [place for place, each in enumerate(CHALLENGES) if mark(None, each, line).compute().is_met] == met


@pytest.mark.parametrize(
    ("line", "closers", "words"),
    [("f(1", 3, "2 too many"), ("f(g(1", 1, "1 too few"), ("f(1", 1, "right"), ("f(1", 0, "nothing"), ("[1", 1, "End")],
)
def test_the_verdict_on_a_line(line, closers, words):
    assert words in what_it_does(saying(line, closers))


def test_a_line_is_traced_from_its_decoys_and_else_from_a_bracket(setup):
    found = line_routes(setup, Ask('f("a(b", 1')).compute()
    assert (found.counterfactual, found.expected, found.rival) == ('f("a-b", 1', ")", "))")
    assert line_routes(setup, Ask('f(g("a)b", 1')).compute().rival == ")"
    assert line_routes(setup, Ask("f(1")).compute().counterfactual == "f+1"


def test_a_line_that_cannot_be_traced_is_known_with_no_forward_next_time(setup):
    query = line_routes(setup, Ask("no brackets"))
    assert "no open (" in query.compute()
    assert query.stored() == query.compute()
