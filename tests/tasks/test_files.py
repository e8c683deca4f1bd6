import csv
import datetime
import io
import json
import zipfile
from collections import Counter
from importlib.resources import files

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rasteer_core.errors import RasteerError
from rasteer_core.tasks import workbooks
from rasteer_core.tasks.spacing import could_add_spaces
from rasteer_core.tasks.tables import MAX_BYTES
from rasteer_core.tasks.task import ONLY_SUBTASK, SPLITS
from tests.tasks import parse_task

HEADER = ("prompt", "answer")
ROWS = [("The café’s keys", " are"), ('"Well, yes; it', " is"), ("x = [\n  1", "]"), ("id=", "007")]
ROWS += [("na=", "NA"), ("f(", "None")]
SHEET = "xl/worksheets/sheet1.xml"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def as_csv(rows, encoding="utf-8", **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue().encode(encoding)


def as_jsonl(rows):
    lines = [json.dumps(dict(zip(rows[0], row, strict=True)), ensure_ascii=False) for row in rows[1:]]
    return "\n".join(lines).encode()


def as_xlsx(rows, edit=lambda sheet: None):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(out)
    return out.getvalue()


def patch_sheet(data, old, new):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as to:
        assert old in source.read(SHEET)
        for part in source.namelist():
            to.writestr(part, source.read(part).replace(old, new) if part == SHEET else source.read(part))
    return out.getvalue()


def numbered(count, *labels, start=0):
    return [(f"item {i}", f" {i % 2}", *labels) for i in range(start, start + count)]


def pairs(task):
    return [(example.prompt, example.answer) for example in task.examples]


def sizes(task):
    return [len(task.split(split)) for split in SPLITS]


TABLE = [HEADER, *ROWS]
CLEAN = as_csv(TABLE, lineterminator="\n")
CRLF = [[cell.replace("\n", "\r\n") for cell in row] for row in TABLE]
UNTIDY = [("My task",), (), ("id", " Answer", "PROMPT ", "note"), (), ("", "", "")]
UNTIDY += [(i, answer, prompt, "x") for i, (prompt, answer) in enumerate(ROWS)]
ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
SAVED = {
    **{encoding: as_csv(TABLE, encoding) for encoding in ENCODINGS},
    "semicolons": b"sep=;\r\n" + as_csv(TABLE, delimiter=";"),
    "tabs": as_csv(TABLE, delimiter="\t"),
    "all quoted": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "crlf": as_csv(CRLF),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "untidy": as_csv(UNTIDY),
    "open quote in title": b'"My task\n' + CLEAN,
    "fenced": b"```csv\n" + CLEAN + b"```\n",
    "header twice": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "jsonl": as_jsonl(CRLF),
    "json list": json.dumps([{"Prompt": p, "answer": a, "x": [{}]} for p, a in ROWS], indent=1).encode(),
    "xlsx": as_xlsx(UNTIDY),
    "xlsx crlf": as_xlsx([[cell.replace("\r", "_x000D_") for cell in row] for row in CRLF]),
    "xlsx second sheet": as_xlsx(TABLE, lambda sheet: sheet.parent.create_sheet("About", 0)),
    "xlsx wrong size": patch_sheet(as_xlsx(TABLE), b"A1:B7", b"A1:A1"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["task.csv", "task.jsonl", "task.xlsx", "stdin"])
def test_every_way_of_saving_gives_the_same_task(form, name):
    task = parse_task(SAVED[form], name)
    assert (task.name, pairs(task), task.subtasks) == (name, ROWS, [ONLY_SUBTASK])
    noted = {"header twice": "Rows that repeat the header were left out: row 4."}
    noted |= dict.fromkeys(ENCODINGS[1:], "is not UTF-8") | dict.fromkeys(["untidy", "xlsx", "json list"], "left out")
    assert [noted[form] in note for note in task.notes] == [True] * (form in noted)
    assert task.examples == parse_task(CLEAN, "clean.csv").examples


def test_tsv_joined_by_a_script_keeps_its_quotation_marks():
    task = parse_task(b'prompt\tanswer\n"Hi," she\t said\nb\t c\nd\t e\n', "t")
    assert pairs(task)[0] == ('"Hi," she', " said")
    assert "kept as text" in task.notes[0]


def test_json_values_keep_their_spelling():
    values = ["1.50", "1e3", "-0", "true", "9" * 5000]
    data = "\n".join(f'{{"prompt": "{i}=", "answer": {value}}}' for i, value in enumerate(values))
    assert [answer for _, answer in pairs(parse_task(data.encode(), "t"))] == values


def test_xlsx_values_read_as_the_sheet_shows_them():
    def edit(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format = "000", "#,##0.00"

    values = [7, -1234.5, 4.0, 0.1 + 0.2, True, "=2+3"]
    data = as_xlsx([HEADER, *((f"{i}=", value) for i, value in enumerate(values))], edit)
    task = parse_task(patch_sheet(data, b"</f><v />", b"</f><v>5</v>"), "t")
    assert [answer for _, answer in pairs(task)] == ["007", "-1,234.50", "4", "0.3", "TRUE", "5"]


def test_an_unread_sheet_is_named():
    task = parse_task(as_xlsx(TABLE, lambda sheet: sheet.parent.copy_worksheet(sheet)), "t")
    assert '"Sheet Copy"' in task.notes[0]


SPLIT = (*HEADER, "split")
BAD = {
    "is empty": b" \n",
    "no examples": b"prompt,answer\n",
    "no column is clearly the prompt.* --columns prompt=COLUMN": b"text,answer\na,b\n",
    "has no header": b'"prompt,answer"\n"a,b"\n',
    "two columns are named answer": b"prompt,answer,Answer\n",
    "row 3: the answer is empty": b"prompt,answer\n\na\n",
    r"row 3 \(line 4\): the prompt is empty": b'prompt,answer\n"a\nb",c\n,d\n',
    "row 2: there are 3 cells": b"prompt,answer\nWell, it, is\n",
    "row 2: a quoted cell is not closed": b'prompt,answer\n"a,b\nc,d\n',
    "row 2: a space comes before": b'prompt, answer\n"a", " b"\n',
    "row 2: a cell is over": b"prompt,answer\n" + b"a" * 200_000,
    "row 2 and row 3: .* two answers": b"prompt,answer\na,b\na,c\n",
    "row 2 and row 3: .* two splits": b"prompt,answer,split\na,b,train\na,b,test\n",
    "row 2 and row 3: .* two subtasks": b"prompt,answer,Sub-task\na,b,x\na,b,y\n",
    'row 2: "exam" is not a split': b"prompt,answer,split\na,b,exam\n",
    "row 3: the split is empty": b"prompt,answer,split\na,b,dev\nc,d,\n",
    "at least 3": as_csv([HEADER, *numbered(2)]),
    'row 7: the sub-task "b" needs': as_csv([(*HEADER, "subtask"), *numbered(5, "a"), ("x", "y", "b")]),
    "no dev or test rows": as_csv([SPLIT, *numbered(9, "train")]),
    r"line 2: .* valid JSON object \(Expecting ','": b'{"prompt": "a", "answer": "b"}\n{"prompt": "c"\n',
    "line 1: this is not a valid JSON": b'{"prompt": ' + b"[" * 100_000,
    "line 2: the answer is empty": b'{"prompt": "a", "answer": "b"}\n{"prompt": "c"}',
    "line 1: the prompt is a list": b'{"prompt": ["a"], "answer": "b"}',
    "line 1: the prompt has half": rb'{"prompt": "\ud83d", "answer": "b"}',
    "row 2: the answer is stored as a date": as_xlsx([HEADER, ("a", datetime.date(2024, 1, 2))]),
    "row 2: the answer is a formula": as_xlsx([HEADER, ("a", "=1+1")]),
    "row 2: the answer is the spreadsheet error": as_xlsx([HEADER, ("a", "#N/A")]),
    "damaged": as_xlsx(TABLE)[:-40],
    "old or password": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "binary data": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
}


@pytest.mark.parametrize("message", BAD)
def test_errors_name_the_place_and_the_cause(message):
    with pytest.raises(RasteerError, match=f"^mine.*{message}"):
        parse_task(BAD[message], "mine")


def test_limits(monkeypatch):
    assert len(parse_task(CLEAN + b"\n,\n", "t", max_rows=6).examples) == 6
    with pytest.raises(RasteerError, match="limit of 5 rows"):
        parse_task(CLEAN, "t", max_rows=5)
    with pytest.raises(RasteerError, match="limit of 20 MB"):
        parse_task(bytes(MAX_BYTES + 1), "t")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(RasteerError, match="unpacks to over 1 MB"):
        parse_task(patch_sheet(as_xlsx(TABLE), b"<sheetData>", b"<sheetData>" + b" " * 10**6), "t")


def test_split_depends_on_the_seed_and_not_on_row_order():
    rows = numbered(100)
    task = parse_task(as_csv([HEADER, *rows]), "t")
    assert sizes(task) == [54, 23, 23]
    assert parse_task(as_csv([HEADER, *rows[::-1]]), "t").by_prompt == task.by_prompt
    assert parse_task(as_csv([HEADER, *rows]), "t", seed=1).by_prompt != task.by_prompt


def test_given_splits_are_kept():
    names = ["Train", " val", "VALID", "Validation", "dev", "TEST "]
    task = parse_task(as_csv([SPLIT, *((*row, name) for row, name in zip(ROWS, names, strict=True))]), "t")
    assert [example.split for example in task.examples] == ["train", *["dev"] * 4, "test"]


def test_dev_is_carved_from_train():
    task = parse_task(as_csv([SPLIT, *numbered(10, "train"), *numbered(2, "test", start=10)]), "t")
    assert sizes(task) == [7, 3, 2]
    assert [example.prompt for example in task.split("test")] == ["item 10", "item 11"]
    assert "3 of its train rows" in task.notes[0]


def test_spellings_of_a_subtask_are_merged():
    task = parse_task(as_csv([(*HEADER, "subtask"), ("a", " b", "Plural."), *numbered(3, "plural")]), "t")
    assert task.subtasks == ["plural"]
    assert '"Plural." was read as "plural"' in task.notes[0]


def test_spaces_after_commas_are_kept_and_noted():
    task = parse_task(b"prompt, answer\nf(, x\ng(, y\nh(, z\n", "t")
    assert pairs(task)[0] == ("f(", " x")
    assert "a space after each" in task.notes[0]


def test_a_word_that_ends_in_a_detached_accent_takes_a_space():
    assert pairs(parse_task(as_csv([*TABLE, ("Zoe\u0308", "is")]), "t", add_space=True))[-1][1] == " is"


def test_repeats_are_left_out():
    task = parse_task(as_csv([HEADER, *numbered(3), *numbered(2)]), "t")
    assert pairs(task) == numbered(3)
    assert task.notes == ("Repeats of an earlier row were left out: row 5 and 1 other row.",)


def test_leading_space_is_added_only_where_needed():
    lacking = [("The keys", "are"), ("2 + 2 =", "4"), ("Answer:", "yes"), ("It ended.", "Then")]
    fine = [("The key", " is"), ("2+2=", "4"), ("f(x", ")"), ("os.", "path"), ("我是", "人"), ('s = "', "a")]
    data = as_csv([HEADER, *lacking, *fine])
    task, fixed = parse_task(data, "t"), parse_task(data, "t", add_space=True)
    assert pairs(task) == lacking + fine
    assert task.notes == ()
    assert 'added to the answer in row 2 and 3 other rows, as in "The keys are"' in fixed.notes[0]
    assert 'left the answer as it was in row 7 and 4 other rows, as in "2+2=4"' in fixed.notes[1]
    assert pairs(fixed) == [(prompt, " " + answer) for prompt, answer in lacking] + fine
    assert could_add_spaces(task) and not could_add_spaces(fixed)


@pytest.mark.parametrize(
    ("row", "note"),
    [
        (("a ", "b"), "ends with a space"),
        (("a", "  b"), "two spaces"),
        (("a\xa0b", " c"), "no-break"),
        (("e\u0301", " c"), "accent"),
    ],
)
def test_stray_spaces_are_kept_and_noted(row, note):
    task = parse_task(as_csv([*TABLE, row]), "t", add_space=True)
    assert pairs(task)[-1] == row
    assert note in task.notes[0]


@pytest.mark.parametrize(
    ("name", "subtasks", "prompt", "answer"),
    [
        ("agreement.csv", ["singular", "plural"], "The keys to the cabinet", " are"),
        ("past-tense.csv", [ONLY_SUBTASK], "Today I go. Yesterday I", " went"),
    ],
)
def test_shipped_examples(name, subtasks, prompt, answer):
    task = parse_task((files("rasteer_core.tasks") / "examples" / name).read_bytes(), name)
    assert (len(task.examples), task.subtasks, task.notes) == (240, subtasks, ())
    assert task.by_prompt[prompt].answer == answer


cells = st.text(" \n\t,;|\"'\\{[0aé語😀\u2028", min_size=1, max_size=8).filter(str.strip)


@settings(seeded, max_examples=40)
@given(st.dictionaries(cells, cells, min_size=1, max_size=6), st.integers())
@pytest.mark.slow
def test_any_text_survives_every_format(extra, seed):
    table = [*TABLE, *extra.items()]
    saved = [as_csv(table), as_csv(table, "utf-16-le", delimiter="\t"), as_jsonl(table), as_xlsx(table)]
    tasks = [parse_task(data, "t", seed=seed) for data in saved]
    assert all(pairs(task) == table[1:] for task in tasks)
    assert len({task.fingerprint for task in tasks}) == 1


@seeded
@given(st.lists(st.integers(3, 40), min_size=1, max_size=4), st.integers())
@pytest.mark.slow
def test_every_subtask_gets_its_share_of_every_split(counts, seed):
    rows = [row for i, count in enumerate(counts) for row in numbered(count, i, start=100 * i)]
    task = parse_task(as_csv([(*HEADER, "subtask"), *rows]), "t", seed=seed)
    found = Counter((example.subtask, example.split) for example in task.examples)
    for i, count in enumerate(counts):
        for split, share in zip(SPLITS, (0.54, 0.23, 0.23), strict=True):
            assert found[str(i), split] >= 1
            assert abs(found[str(i), split] - share * count) <= 1.001


@settings(seeded, max_examples=400)
@given(st.sampled_from([b"", *SAVED.values()]), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=20))
@pytest.mark.slow
def test_any_bytes_give_a_task_or_a_user_error(data, where, cut, junk):
    at = int(where * len(data))
    try:
        task = parse_task(data[:at] + junk + data[at + cut :], "mine")
    except RasteerError as error:
        assert str(error).startswith("mine")
    else:
        assert min(sizes(task)) >= 1
