"""Files in the shapes that researchers publish: their formats, their columns' names, templates and shots."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import MAX_CANDIDATES, SPLITS
from tests.tasks import parse_task

RECORDS = [
    {
        "clean": f"Ann and Bob, {n}",
        "corrupt": f"Bob and Ann, {n}",
        "answers": [" Ann", " she's"],
        "wrong_answers": [" Bob"],
    }
    for n in range(9)
]
FRAME = pd.DataFrame(RECORDS)
WORDS = [{"input": f"word{'abcdefghijkl'[n]}", "output": f"other{n}"} for n in range(12)]


def as_json(value, **options):
    return json.dumps(value, **options).encode()


def as_xlsx(frame):
    frame.to_excel(out := io.BytesIO(), startrow=2)
    return out.getvalue()


def with_lists_as(form):
    return FRAME.assign(**{name: FRAME[name].map(form) for name in ("answers", "wrong_answers")})


SAVED = {
    "array": as_json(RECORDS),
    "under a key": as_json({"name": "x", "templates": ["a"], "about": {"a": 1}, "prompts": RECORDS}, indent=2),
    "lines": b"\n".join(map(as_json, RECORDS)),
    "parquet": FRAME.to_parquet(),
    "csv of Python lists": FRAME.to_csv().encode(),
    "csv of JSON lists": with_lists_as(json.dumps).to_csv(index=False, sep=";").encode(),
    "csv of NumPy arrays": with_lists_as(lambda each: str(np.array(each))).to_csv(index=False).encode(),
    "tsv under a title": b"My task, from 2024\n\n" + FRAME.to_csv(index=False, sep="\t").encode(),
    "xlsx": as_xlsx(FRAME),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_format_gives_the_same_contrasts(form):
    task = parse_task(SAVED[form], "task.json")
    first = task.examples[0]
    assert (first.right, first.wrong, first.counterfactual[0]) == ((" Ann", " she's"), (" Bob",), "Bob and Ann, 0")
    assert task.examples == load_task(FRAME).examples == load_task(RECORDS).examples
    assert '"clean" is the prompt, "answers" is the answer, "wrong_answers" is the wrong answer' in task.notes[0]


def test_records_under_a_key_for_each_split():
    task = parse_task(as_json({"train": RECORDS[:5], "validation": RECORDS[5:7], "test": RECORDS[7:]}), "t")
    assert [len(task.split(split)) for split in SPLITS] == [5, 2, 2]


def test_a_dataframe_s_numbers_and_gaps():
    frame = pd.DataFrame(
        {"prompt": ["1=", "2=", "3="], "answer": [1, 2, 3], "wrong": [7, None, 2.5], "at": pd.Timestamp(0)}
    )
    task = load_task(frame)
    assert [(row.answer, row.wrong) for row in task.examples] == [("1", ("7",)), ("2", ()), ("3", ("2.5",))]
    assert "no wrong answer in row 1" in task.notes[-1]


LABELLED = [{"prompt": f"f({n}", "label": ")", "label_idx": 8} for n in range(6)]


def test_a_label_is_the_answer_only_when_asked_and_one_answer_is_enough():
    with pytest.raises(RasteerError, match=r"columns are prompt .*label .*label_idx.*--columns answer=COLUMN"):
        load_task(LABELLED)
    assert "cannot be scanned" in load_task(LABELLED, columns="answer=label").notes[-1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"clean": "a", "input": "b", "answer": "c"}], {}, "clean or input could be the prompt"),
        (WORDS, {"columns": "prompt=nope"}, 'no column "nope". Its columns are input'),
        (WORDS, {"columns": "input=prompt"}, "not a role"),
        (WORDS, {"columns": "input"}, "Give the columns as in"),
        (WORDS, {"template": "{input.__class__}"}, 'no column "input.__class__"'),
        (WORDS, {"template": "{input[0]}"}, "not a plain name"),
        (WORDS, {"template": "{input:>999999999}"}, "not a plain name"),
        (WORDS, {"template": "{input!r}"}, "not a plain name"),
        (WORDS, {"template": "{input"}, "unmatched brace"),
        (WORDS, {"template": "the same"}, "names no column"),
        (WORDS, {"template": "{input} is {output}"}, "holds the answer"),
        (WORDS, {"shots": 6}, "has 6 training prompts"),
        ("ioi", {"template": "{x}"}, "built in"),
        ({"prompt": ["a"]}, {}, "a list with a dict for each row"),
        ([{"prompt": "a", "answer": {"b": 1}}], {}, "row 0: the answer is an object"),
        ([{"prompt": f"{n}", "answer": f"{n}", "subtask": n} for n in range(500)], {}, '"subtask" makes 500 sub-tasks'),
        ([{"input": f"{n}", "output": f"{n}"} for n in range(MAX_CANDIDATES + 1)], {}, '"output" has 5,001 different'),
    ],
)
def test_what_cannot_be_settled_is_refused(rows, options, message):
    with pytest.raises(RasteerError, match=message):
        load_task(rows, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SAVED["parquet"][:-30], "damaged"),
        (as_json({"a": RECORDS, "b": RECORDS}), 'under "a" and "b"'),
        (b"// mine\n" + SAVED["lines"], "line 1: this is not a valid JSON"),
    ],
    ids=["parquet", "two lists", "a comment"],
)
def test_bad_files(data, message):
    with pytest.raises(RasteerError, match=message):
        parse_task(data, "t.json")


def test_a_template_and_shots():
    plain = load_task(WORDS, template=r"{{Q}} {input}\nA:")
    assert (plain.examples[0].prompt, plain.examples[0].answer) == ("{Q} worda\nA:", " other0")
    solved = {row.prompt + row.answer for row in plain.split("train")}
    shown = load_task(WORDS, template=r"{{Q}} {input}\nA:", shots=3)
    for row, before in zip(shown.examples, plain.examples, strict=True):
        *shots, own = row.prompt.split("\n\n")
        assert (own, row.split, len(set(shots))) == (before.prompt, before.split, 3)
        assert set(shots) <= solved - {own + row.answer}
    assert load_task(WORDS[::-1], template=r"{{Q}} {input}\nA:", shots=3).by_prompt == shown.by_prompt


def test_a_counterfactual_gets_its_prompt_s_template_and_shots():
    row = load_task(RECORDS, template="See: {clean} to", shots=1).examples[0]
    assert row.counterfactual[0] == row.prompt.replace("Ann and Bob, 0", "Bob and Ann, 0")


def test_a_prompt_with_another_pair_is_another_row_in_the_same_split():
    pairs = [(" is", " are", "be"), (" has", " have", "have"), (" is", " are", "be")]
    rows = [
        {"clean_prefix": f"Key {n}", "clean_answer": right, "patch_answer": wrong, "case": case}
        for n in range(20)
        for right, wrong, case in pairs
    ]
    task = load_task(rows)
    assert len(task.examples) == 40
    assert {len({row.split for row in own}) for own in task.rows_of.values()} == {1}


def test_columns_that_were_ignored_change_nothing():
    rows = [{"prompt": f"f({n}", "answer": f'["{n}"]'} for n in range(9)]
    extra = [row | {"case": n % 2, "label": "x", "output": "y", "corrupt": "g(1"} for n, row in enumerate(rows)]
    assert load_task(extra).fingerprint == load_task(rows).fingerprint
    assert load_task(rows).examples[0].answer == '["0"]' and "looks like a list" in load_task(rows).notes[0]
    assert load_task(rows, columns={"answer": "answer"}).examples[0].answer == "0"
    contrasts = [row | {"wrong": "z"} for row in rows]
    assert load_task(contrasts, columns="wrong=").fingerprint == load_task(rows).fingerprint


@pytest.mark.parametrize("name", ["ioi", "greater-than", "verb-choice"])
def test_built_in_contrasts(name):
    task = load_task(name)
    assert task.measure == "forced choice" and len(task.by_prompt) == len(task.examples) == 400
    for row in task.examples:
        words, other = row.prompt.replace(",", "").split(), row.counterfactual[0].replace(",", "").split()
        assert sum(one != two for one, two in zip(words, other, strict=True)) == 1
        if name == "ioi":
            assert (words.count(row.answer.strip()), words.count(row.wrong[0].strip())) == (1, 2)
        elif name == "greater-than":
            assert max(row.wrong) == words[-5][2:] < min(row.right)
        else:
            assert words[1].endswith("s") == (row.answer in (" are", " were", " have", " do"))
