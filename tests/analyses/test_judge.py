"""Explain, the board, evaluation and plain greedy decoding agree on who is right, and on the margin."""

from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from rasteer_core import Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.board import Grid, board_row
from rasteer_core.method.judge import Judgement, bracket_outcome, read_step
from rasteer_core.method.row import Row, can_be_told_apart
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Example, Task
from tests.reference import Reference
from tests.tiny import plan_for

reference_of = cache(Reference)
plans = st.dictionaries(st.sampled_from(["L0H1", "L1H3", "L2H0", "L1N7"]), st.sampled_from([0.0, 0.5, 3.0]))
# An answer is the model's own greedy tokens up to some length, and then perhaps one that it would not say.
answers = st.tuples(st.integers(0, 3), st.sampled_from(["", "q", "z"])).filter(any)


def judged(row, logits_after):
    steps = {fed: read_step(row, fed, np.array(logits_after[fed], dtype=np.float32)) for fed in row.prefixes}
    return Judgement(row, steps)


@pytest.mark.slow
def test_explain_evaluation_and_greedy_decoding_agree(tiny):
    reference, seen = reference_of(tiny()), set()

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 999), plans, st.lists(answers, min_size=1, max_size=2), st.lists(answers, max_size=1))
    def check(number, scales, right, wrong):
        prompt = f"f(g({number}"
        tokens = reference.encode(prompt)
        greedy = reference.greedy(tokens, 4, scales)
        texts = [[reference.tokenizer.decode(greedy[:n]) + end for n, end in side] for side in (right, wrong)]
        right, wrong = ([tuple(reference.encode(prompt + text)[len(tokens) :]) for text in side] for side in texts)
        is_clean = all(reference.encode(prompt + text)[: len(tokens)] == tokens for text in texts[0] + texts[1])
        if not (all(right + wrong) and is_clean and can_be_told_apart(tuple(right), tuple(wrong))):
            return event("unusable")

        def log_probability(answer):
            logs = reference.run(tokens + list(answer), scales)[0].log_softmax(-1)[len(tokens) - 1 :]
            return sum(float(logs[place, token]) for place, token in enumerate(answer))

        expected = any(tuple(greedy[: len(answer)]) == answer for answer in right)
        if wrong:
            expected = max(map(log_probability, right)) > max(map(log_probability, wrong))
        example = Example(prompt, texts[0][0], "all", "test", None, tuple(texts[0][1:]), tuple(texts[1]))
        study = Study(tiny(), Task("one", (example,)))
        plan = plan_for(study, scales)
        evaluated, explained = study.evaluate(plan).prompts.iloc[0], study.explain(prompt, plan)
        point = board_row(setup_of(study), Grid(Ask(prompt), [], scales), 1.5).compute().points[0]
        assert evaluated["after"] == explained.is_right == (explained.verdict == "right") == point[2] == expected
        assert explained.whole_margin == pytest.approx(evaluated["margin_after"], abs=1e-3)
        assert explained.margin == pytest.approx(point[0], abs=1e-3)
        assert wrong or explained.margin == pytest.approx(explained.whole_margin)
        assert explained.parts["value"].sum() == pytest.approx(explained.margin, abs=1e-3)
        seen.add((expected, bool(wrong), bool(explained.fed)))

    check()
    assert {(True, False), (False, False), (True, True), (False, True)} == {case[:2] for case in seen}
    assert (False, False, True) in seen, "some answer must go wrong after its first token"


@pytest.mark.parametrize(
    ("second", "third", "is_right", "deciding"),
    [
        ([0, 0, 1, 0], [0, 0, 0, 3], True, ((1,), 2, 0, 1)),
        ([0, 0, 1, 2], [9, 0, 0, 3], False, ((1,), 2, 3, -1)),
        ([0, 0, 1, 0], [9, 0, 0, 3], False, ((1, 2), 3, 0, -6)),
    ],
)
def test_the_deciding_token_is_the_first_unsaid_or_the_one_with_the_least_lead(second, third, is_right, deciding):
    judgement = judged(Row((0,), ((1, 2, 3),)), {(): [0, 5, 0, 0], (1,): second, (1, 2): third})
    assert (judgement.is_right, judgement.deciding, judgement.margin) == (is_right, deciding, deciding[-1])


def test_a_rival_moves_the_margin_and_not_who_is_right():
    logits = {(): [0, 5, 0, 0], (1,): [4, 0, 2, 1]}
    judgement = judged(Row((0,), ((1, 2),), rival=(1, 3)), logits)
    assert (judgement.is_right, judgement.deciding, judgement.margin) == (False, ((1,), 2, 3, 1), -2)


def test_a_forced_choice_whose_two_margins_differ_in_sign_shows_both(tiny):
    reference = reference_of(tiny())
    said = reference.tokenizer.decode(reference.greedy(reference.encode("f(1"), 1))
    study = Study(tiny(), Task("t", (Example("f(1", f"{said}~^~^", "all", "test", wrong=("q",)),)))
    found = study.explain("f(1")
    assert found.whole_margin < 0 < found.margin
    assert not found.is_right
    assert f"{found.whole_margin:+.2f}" in found.sentence and f"{found.margin:+.2f}" in found.sentence


def test_a_rival_outside_the_wrong_answers_keeps_the_row(tiny):
    rows = [Example("The keys", " is", "all", "test", None, (" are",), (wrong,)) for wrong in ("x", "y", "z", "~")]
    outcomes = set()
    for row in rows:
        study = Study(tiny(), Task("t", (row,)))
        usual, against = study.explain(row.prompt), study.explain(row.prompt, against="(")
        assert (against.forced, against.is_right, against.answer) == (True, usual.is_right, usual.answer)
        assert (against.rival, usual.rival) == ("(", row.wrong[0])
        outcomes.add(usual.is_right)
    assert True in outcomes


def test_a_rows_own_text_gets_its_template_and_shots(tiny):
    rows = [{"word": f"w{n}", "answer": ")" * (1 + n % 2)} for n in range(12)]
    study = Study(tiny(), rows, template="f({word}", shots=1)
    prompt = setup_of(study).task.examples[3].prompt
    assert prompt.endswith("\nf(w3")
    for typed in ("w3", "f(w3", prompt):
        found = study.explain(typed)
        assert (found.prompt, found.answer) == (prompt, "))")
        assert "not applied" not in " ".join(found.warnings)
    assert study.generate("w3", max_new_tokens=1).prompt == prompt
    assert "template and shots were not applied" in " ".join(study.explain("w99", expect=")").warnings)


def test_effects_are_measured_where_an_answer_is_decided(tiny):
    """Every answer begins with the token that the model says, so the first token tells nothing."""
    reference = reference_of(tiny())
    first = reference.tokenizer.decode(reference.greedy(reference.encode("f(1"), 1))
    studies = [Study(tiny(), Task("t", (Example("f(1", first + end, "all", "train"),))) for end in "~^"]
    one, other = (study.effects() for study in studies)
    assert one.margin == pytest.approx(studies[0].explain("f(1").margin, abs=1e-4)
    assert one.margin < 0 and abs(one.margin - other.margin) > 0.01


def test_the_outcome_of_brackets():
    outcomes = [bracket_outcome(right, balances) for right in (True, False) for balances in (True, False)]
    assert outcomes == ["right", "right", "late", "wrong"]
