"""The rescue and the culprits are what plain transformers gives, and typed prompts are judged fairly."""

from dataclasses import astuple
from types import SimpleNamespace

import pytest

from rasteer_core import Scoring
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.analyses.explain.line import FinishedLine
from rasteer_core.analyses.explain.verdict import Interventions, RankedHeads, diagnose
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.verdict import LADDER, rungs_for
from rasteer_core.study import setup_of
from rasteer_core.tasks.brackets import expected_closers, line_balances, line_outcome
from rasteer_core.teaching.story import line_story
from tests.reference import Reference
from tests.tiny import given, plan_for, small_task


def verdict_by_hand(reference, prompt, expected, reliable, active, sensitivity):
    def lead(names, factor):
        logits = reference.logits(reference.encode(prompt), active | {n: active.get(n, 1) * factor for n in names})
        first, second = logits.topk(2).values
        return float(first - second) if int(logits.argmax()) == expected else -1

    if lead([], 1) > 0:
        return "right", None, []
    rungs = [(min(k, len(reliable)), scale) for k, scale in [(5, 1.5), (5, 2), (20, 1.5), (20, 2), (60, 1.5)]]
    rescue = next(((k, scale) for k, scale in rungs if lead(reliable[:k], scale) > 0), None)
    against = sensitivity[sensitivity["value"] < 0].sort_values("value")["name"].tolist()
    culprits = next((against[:n] for n in (1, 2, 3, 5, 8) if n <= len(against) and lead(against[:n], 0.5) >= 0.1), [])
    return "overshadowed" if rescue else "no reliable support", rescue, culprits


def assert_path(setup, ask, active, found):
    after = explain(setup, ask, Intervention(active).multiplied(found.rescuers, found.rescue.scale)).compute()
    change = after.parts.set_index("name")["value"] - found.parts.set_index("name")["value"]
    later = [f"MLP{layer}" for layer in range(min(int(name[1]) for name in found.rescuers), 3)]
    assert found.rescue_path["own"] == pytest.approx(change[found.rescuers].sum(), abs=1e-3)
    assert found.rescue_path["later MLPs"] == pytest.approx(change[later].sum(), abs=1e-3)


@pytest.mark.slow
def test_rescue_and_culprits_equal_real_forwards(study, tiny):
    reference, scoring, seen = Reference(tiny()), Scoring(accuracy_threshold=0.3), set()
    heads = study.scan().rank(scoring).table.query("kind == 'head'")
    reliable = heads["name"][heads["generality"] > 0].tolist()
    assert 0 < len(reliable) < len(heads)
    closers = reference.tokenizer.convert_tokens_to_ids([")" * depth for depth in (1, 2, 3, 4)])
    for active in ({}, {reliable[0]: 2.0, "L1N7": 0.0}):
        for example in small_task(6).split("test")[::3]:
            # The two likeliest answers, since only a near miss can be rescued.
            logits = reference.logits(reference.encode(example.prompt), active)
            for expected in sorted(closers, key=lambda token: -logits[token])[:2]:
                answer = reference.tokenizer.decode(expected)
                found = study.explain(example.prompt, plan_for(study, active), expect=answer, scoring=scoring)
                wanted = verdict_by_hand(reference, example.prompt, expected, reliable, active, found.sensitivity)
                assert (found.verdict, found.rescue and astuple(found.rescue), found.culprits) == wanted
                assert ("overshadowed" in found.sentence) == bool(found.rescue)
                assert found.rescuers == reliable[: found.rescue.top_k if found.rescue else 0]
                assert all(name in found.sentence for name in found.culprits + found.rescuers[:5])
                seen |= {found.verdict, bool(found.culprits)}
                if found.rescue and found.rival.startswith(")"):  # any other may not survive being typed
                    assert_path(setup_of(study), Ask(example.prompt, answer, found.rival), active, found)
                    seen.add("path")
    assert seen == {"right", "overshadowed", "no reliable support", "path", True, False}


def test_a_rung_takes_only_reliable_heads(study):
    assert rungs_for(14) == [(5, 1.5), (5, 2), (14, 1.5), (14, 2)]
    assert (rungs_for(3), rungs_for(60)) == ([(3, 1.5), (3, 2)], list(LADDER))
    found = diagnose(setup_of(study), Ask("x y z", ")))"), UNSTEERED, RankedHeads(["L0H0"], [])).compute()
    assert (found.verdict, found.rescue) == ("no reliable support", None)
    assert "found no reliable head" in found.sentence


@pytest.mark.parametrize(("leads", "culprits"), [([0.00004, 0.1], ["L0H0", "L0H1"]), ([0.05, 0.09], [])])
def test_culprits_must_win_clearly(setup, monkeypatch, leads, culprits):
    runs = Interventions(["x"] * 2, [9.0] * 2, [True] * 2, leads)
    monkeypatch.setattr("rasteer_core.analyses.explain.verdict.intervene", lambda *_: given(runs))
    monkeypatch.setattr("rasteer_core.analyses.explain.verdict.suspects", lambda _: [["L0H0"], ["L0H0", "L0H1"]])
    assert diagnose(setup, Ask("x y z", ")))"), UNSTEERED, None).compute().culprits == culprits


@pytest.mark.slow
def test_there_is_no_verdict_without_a_scan_or_for_an_answer_outside_the_task(study):
    found = study.explain("x y z", expect=")))")
    assert (found.verdict, found.rescue, found.line) == (None, None, None)
    assert "needs a scan" in found.sentence
    study.scan()
    assert study.explain("x y z", expect=")))").verdict is not None
    outside = study.explain("x y z", expect="q").sentence
    assert "task small, and none of its rows has the answer" in outside and "No built-in task has it" in outside
    assert "Choose a task that has it: deep-parentheses." in study.explain("a(b(c(d(e(1").sentence


@pytest.mark.parametrize(
    ("prompt", "continuation", "outcome"),
    [
        ("f(g(1", "))", None),
        ("f(g(1", ")):\n", True),
        ("f(g(1", ")", None),
        ("f(g(1", "), 2);", True),
        ("f(g(1", ")))", False),
        ("f(g(1", ")\n", False),
        ("f(g(1", ");", False),
        ("f(g(1", "),\n", None),
        ("x = [f(1", ")] # ;\n", True),
        ("x = [f(1", "))", False),
        ("f(1", ', ")"', None),
        ("x) + f(1", ")\n", True),
        ("f(g(1", ")) + x);", False),
        ("f(g(1", "));)", True),
        ("f(1", ') + ";" + (', None),
    ],
)
def test_where_a_line_ends(prompt, continuation, outcome):
    assert line_outcome(prompt, continuation) is outcome
    assert line_balances(prompt, continuation) == (continuation == "))" if outcome is None else outcome)


@pytest.mark.parametrize(
    ("prompt", "warns"),
    [
        ("x = 1; // f(\ng(2", True),
        ("/* ( */ g(2", True),
        ("f(a // g(2", False),
        ("// plain\ng(2", False),
        ('f("//(", g(2', False),
    ],
)
def test_another_languages_comment_is_mentioned_if_it_changes_the_count(prompt, warns):
    assert any("Python's rules" in each for each in expected_closers(prompt)[1]) == warns


@pytest.mark.parametrize(
    ("expected", "line", "words"),
    [
        ("))", FinishedLine("));", True, False), "only by the paper's rule"),
        ("))", FinishedLine(")\n", False, True), "really broken"),
        ("))", FinishedLine(", 2, 3", False, False), ""),
        (",", FinishedLine("))", True, False), ""),
    ],
)
def test_the_story_blames_the_papers_rule_or_the_line_only_when_that_is_true(expected, line, words):
    told = line_story(SimpleNamespace(expects_closers=expected == "))", is_right=False), line)
    assert words in told and bool(told) == bool(words)
