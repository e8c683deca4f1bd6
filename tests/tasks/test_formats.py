"""Well-known formats through the commands that the docs give for them, nested paths, and numbers that are no ids."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import transformers

from rasteer_core import RasteerError, Study
from rasteer_core.cli.arguments import parse
from rasteer_core.cli.inputs import study_of
from rasteer_core.study import setup_of
from rasteer_core.tasks import token_ids
from rasteer_core.tasks.registry import load_task
from tests.tasks import DATA, parse_task

DOCS = (Path(__file__).parents[2] / "docs" / "tasks.md").read_text().partition("### Published formats")[2]
LINES = re.findall("^rasteer (.*)", DOCS.split("```")[1].replace("\\\n", ""), re.MULTILINE)
COMMANDS = {words[3]: words for words in map(shlex.split, LINES)}
NOUNS = ("goat", "clerk", "pilot", "nurse", "judge", "baker", "guard", "mayor", "cook", "poet", "king", "monk")
# By the name in the docs: a file or its records, and its first prompt, right and wrong answers, and counterfactual.
FORMATS = {
    "blimp.jsonl": (
        [
            {"sentence_good": f"The {noun} is here.", "one_prefix_prefix": f"The {noun}"}
            | {"one_prefix_word_good": "is", "one_prefix_word_bad": "are"}
            for noun in NOUNS
        ],
        ("The goat", (" is",), (" are",), None),
    ),
    "blimp-two.jsonl": ("pairs.jsonl", ("The goats", (" sleep",), (), "The goat")),
    "mib-ioi.jsonl": (
        "nested-names.jsonl",
        (
            "After Ann and Mark left the shed, Mark passed a rake to",
            (" Ann",),
            (" Mark",),
            "After Ann and Mark left the shed, Ann passed a rake to",
        ),
    ),
    "counterfact.json": ("nested-facts.json", ("The capital of France is", (" Paris",), (" Rome",), None)),
    "causalgym.json": ("spans.json", ("The baker by the gate", (" is",), (" are",), "The bakers by the gate")),
    "known.json": (
        [
            {
                "known_id": n,
                "subject": noun,
                "attribute": "Rome",
                "template": "{} lives in",
                "prompt": f"A {noun} is in",
            }
            for n, noun in enumerate(NOUNS)
        ],
        ("A goat is in", (" Rome",), (), None),
    ),
    "eap.csv": (
        [{"clean": f"f({noun}", "corrupted": f"f[{noun}", "correct_idx": 260, "incorrect_idx": 61} for noun in NOUNS],
        ("f(goat", ("<token 260>",), ("<token 61>",), "f[goat"),
    ),
    "antonyms.json": ([{"input": noun, "output": noun[::-1]} for noun in NOUNS], ("goat:", (" taog",), (), None)),
}


def read(row):
    return row.prompt.rpartition("\n")[2], row.right, row.wrong, row.counterfactual and row.counterfactual[0]


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() | FORMATS.keys()))
def test_the_documented_command_reads_its_format(name, tiny, rasteer, tmp_path, monkeypatch):
    source, first = FORMATS[name]
    monkeypatch.chdir(tmp_path)
    if isinstance(source, str):
        shutil.copy(DATA / source, name)
    else:
        Path(name).write_text(pd.DataFrame(source).to_csv() if name.endswith("csv") else json.dumps(source))
    command, _, *options = COMMANDS[name]
    assert read(setup_of(study_of(parse([command, str(tiny()), *options]))).task.examples[0]) == first
    assert rasteer(command, tiny(), *options)["components"]


def columns_for(name):
    return COMMANDS[name][COMMANDS[name].index("--columns") + 1]


@pytest.mark.parametrize("name", ["mib-ioi.jsonl", "counterfact.json", "causalgym.json"])
def test_a_nested_file_is_the_same_task_however_it_is_saved(name):
    file = DATA / FORMATS[name][0]
    records = pd.read_json(file, lines=name.endswith("l")).to_dict("records")
    frame = pd.DataFrame(records)
    clean = load_task(file, columns=columns_for(name))
    flat = pd.json_normalize(records)
    for data in (frame.to_parquet(), frame.to_csv().encode(), flat.to_csv().encode(), json.dumps(records).encode()):
        assert parse_task(data, "t", columns=columns_for(name)).examples == clean.examples
    assert load_task(frame, columns=columns_for(name)).examples == clean.examples


def test_a_template_takes_paths_and_a_path_takes_a_list_s_item():
    facts = DATA / "nested-facts.json"
    answer = "answer=requested_rewrite.target_true.str"
    for template in ("Q: The capital of {requested_rewrite.subject} is", "Q: {Requested_Rewrite.prompt}"):
        task = load_task(facts, template=template, columns=answer)
        assert read(task.examples[0])[:2] == ("Q: The capital of France is", (" Paris",))
    task = load_task(DATA / "nested-names.jsonl", columns="answer=choices.0,wrong=choices.1")
    assert task.examples[0].offered == ("Ann", "Mark")


def test_a_two_prefix_file_may_repeat_a_prefix_with_another_word():
    rows = pd.read_json(DATA / "pairs.jsonl", lines=True)
    task = load_task(pd.concat([rows, rows.assign(two_prefix_word="eat")]), columns=columns_for("blimp-two.jsonl"))
    assert [row.answer for row in task.rows_of["The goats"]] == [" sleep", " eat"]


@pytest.mark.parametrize(
    ("file", "columns", "message"),
    [
        ("twins.csv", None, r'city \("Lyon"\), country \("France"\), .* --columns answer=COLUMN \('),
        ("pairs.jsonl", None, r'two_prefix_word \("sleep"\)\. .* --columns prompt=COLUMN,answer=COLUMN \('),
        ("nested-names.jsonl", None, r'metadata.indirect_object \("Ann"\), .* --columns answer=COLUMN \('),
        ("nested-facts.json", None, r'requested_rewrite.target_true.str \("Paris"\)'),
        ("years.csv", None, r'correct_idx \("52"\).* may be years'),
        ("nested-names.jsonl", "answer=metadata.nope", 'no column "metadata.nope". Its columns'),
        ("nested-names.jsonl", "answer=choices.-1", 'no column "choices.-1"'),
        ("nested-names.jsonl", "answer=metadata", "line 1: the answer is an object. .* COLUMN.indirect_object"),
        ("nested-names.jsonl", "prompt=choices,answer=choices.0", "line 1: the prompt is a list"),
    ],
)
def test_what_is_not_known_is_refused_with_what_the_file_holds(file, columns, message):
    with pytest.raises(RasteerError, match=message):
        load_task(DATA / file, columns=columns)


def test_a_path_that_one_row_lacks_names_that_row():
    rows = [{"prompt": f"f({n}", "to": {"text": ")"} if n != 4 else None} for n in range(9)]
    with pytest.raises(RasteerError, match="row 4: the answer is empty"):
        load_task(rows, columns="answer=to.text")


def test_years_are_text_when_asked():
    assert load_task(DATA / "years.csv", columns="answer=correct_idx").examples[0].answer == "52"


@pytest.mark.slow
def test_unasked_ids_must_be_tokens_that_the_model_finds_likely(tiny, monkeypatch):
    monkeypatch.setattr(token_ids, "_LIKELIEST", 40)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny())

    def rows_with(choose):
        rows = []
        for prompt in (f"f({noun}" for noun in NOUNS):
            logits = model(**tokenizer(tokenizer.bos_token + prompt, return_tensors="pt")).logits[0, -1].tolist()
            whole = [n for n in range(1, len(tokenizer)) if tokenizer.encode(tokenizer.decode(n)) == [n]]
            signs = [n for n in whole if not tokenizer.decode(n)[0].isalpha()]
            rows.append({"prompt": prompt, "correct_idx": f"[{choose(signs, key=logits.__getitem__)}]"})
        return rows

    assert Study(tiny(), rows_with(max)).evaluate().before
    with pytest.raises(RasteerError, match=r'"correct_idx" does not seem to hold .* In 12 of 12 rows'):
        Study(tiny(), rows_with(min)).evaluate()
    assert Study(tiny(), rows_with(min), columns="answer_id=correct_idx").evaluate().before == {"all": 0}
