"""The built-in tasks, and the bracket reader."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rasteer_core import RasteerError, Study
from rasteer_core.study import setup_of
from rasteer_core.tasks.brackets import expected_closers, is_bracket_fault, read_brackets
from rasteer_core.tasks.corpus import GENRES, passages
from rasteer_core.tasks.parentheses import UNSEEN_TEMPLATES
from rasteer_core.tasks.registry import BUILT_IN, load_task
from rasteer_core.tasks.task import SPLITS
from tests.tiny import write_model


def test_the_parentheses_task():
    task = load_task("parentheses")
    assert [len(task.split(name)) for name in SPLITS] == [1400, 600, 600]
    assert [task.split(name)[place].prompt[-3:] for name in SPLITS for place in (0, 4)] == [
        "592",
        "241",
        "778",
        "479",
        "527",
        "325",
    ]
    third = task.split("test")[2]
    assert (third.prompt, third.answer, third.subtask) == ("#print the string 527\nprint(str(str(527", ")))", "3-paren")
    assert third.counterfactual == ("#print the string 527\nprint((str(str(527", "))))")
    assert load_task("parentheses", 1).fingerprint != task.fingerprint


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_task_has_disjoint_splits_that_cover_its_sub_tasks(name):
    task = load_task(name)
    prompts = [{example.prompt for example in task.split(split)} for split in SPLITS]
    assert sum(map(len, prompts)) == len(set.union(*prompts))
    assert all({example.subtask for example in task.split(split)} == set(task.subtasks) for split in SPLITS)
    if "1-paren" in task.subtasks:
        assert all(read_brackets(example.prompt).closers == example.answer for example in task.examples)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_arithmetic_is_exact_and_in_range(name):
    for example in load_task(name).examples:
        left, sign, right, _ = example.prompt.split(" ")
        a, b, answer = int(left), int(right), int(example.answer)
        assert {"+": a + b == answer, "-": a - b == answer, "*": a * b == answer, "/": b and b * answer == a}[sign]
        assert example.right[0][0] == " "
        assert 0 <= min(a, b, answer) <= max(a, b, answer) <= 500


def test_a_fit_never_sees_the_text_that_tests_it():
    seen = {example.prompt for example in load_task("mixed").examples if example.split != "test"}
    for name in (*UNSEEN_TEMPLATES, "code", "parentheses"):
        assert seen.isdisjoint(example.prompt for example in load_task(name).split("test"))
    for genre in GENRES:
        assert len(passages(genre, "test")) >= 16
        assert set(passages(genre, "test")).isdisjoint(passages(genre, "train") + passages(genre, "dev"))


@pytest.mark.slow
def test_a_tokenizer_that_splits_answers_is_told_why(tmp_path, tiny):
    folder = write_model(tmp_path / "model", "gpt2", closers=3)
    with pytest.raises(RasteerError, match=r"no single token for the answer '\){4}'"):
        Study(folder).scan()
    task = setup_of(Study(tiny(), "multiply")).encoded
    assert "splits" in task.notes[0]
    assert len(task.split("train")) == 750


@pytest.mark.parametrize(
    ("text", "closers"),
    [
        ("f([g(1", ")])"),
        ('print(")"', ")"),
        ("f(1 # )\n, {2", "})"),
        ("f('''(\n''', r'\\'', x[1", "])"),
        ("it's (fine", ")"),
        ('f("never closed\ng(1', "))"),
        ("f(1 # note", None),
        ('f("""a\nb', None),
        ("f(1)", None),
        ("f(1]", ")"),
    ],
)
def test_expected_closers(text, closers):
    assert expected_closers(text)[0] == closers


@pytest.mark.parametrize(
    ("text", "addition", "fault"),
    [
        ("f(1", "))", True),
        ("f(1", "]", True),
        ("f(1", ")", False),
        ("f(g(1)", "\n", True),
        ("f(g(1", ");", True),
        ("f(1", None, True),
        ("f(1)", None, False),
        ("f(1,", "\n", False),
        ("f(\n  g(1)", "\n", False),
        ("f(')", ")", False),
        (") f(1", ")", False),
    ],
)
def test_bracket_faults(text, addition, fault):
    assert is_bracket_fault(text, addition) == fault


literals = st.recursive(
    st.integers() | st.text("()[]{}#'\"\\\n a"),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text("()#'"), inner),
    max_leaves=8,
)


@given(literals)
@pytest.mark.slow
def test_the_closers_complete_any_python_literal(value):
    code = repr(value)
    assert read_brackets(code).balanced
    stem = code.rstrip(")]}")
    assert ast.literal_eval(stem + read_brackets(stem).closers) == value


@given(st.text("()[]{}#'\"\\\r\n\tab🙂"))
def test_appending_the_closers_leaves_nothing_open(text):
    closers, warnings = expected_closers(text)
    assert warnings if closers is None else read_brackets(text + closers).closers == ""
