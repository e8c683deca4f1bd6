"""What a file's columns are taken for: roles, token ids and factors."""

import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.notes import current_notes, reuse_notes
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.spacing import needs_space, spacing_advice, spacing_probe
from tests.tasks import parse_task

PLAIN = [{"prompt": f"f({n}", "answer": ")" * (1 + n % 2)} for n in range(60)]


def test_extra_columns_become_factors_or_are_named_as_left_out():
    def extras(n):
        kept = {"depth": n % 3, "length": n / 2, "code": f"00{n % 2}", "kind": "" if n == 1 else "ab"[n % 2]}
        return kept | {"row": n, "item_id": 7 * n or None, "tags": ["a"], "remark": f"r{n % 55}", "source": "mine"}

    rows = [row | extras(n) for n, row in enumerate(PLAIN)]
    task = load_task(rows)
    assert task.factors == ["depth", "length", "code", "kind"]
    assert task.examples[1].factors == (("depth", 1), ("length", 0.5), ("code", "001"))
    assert task.notes == (
        'Other columns kept as factors: "depth" (numbers), "length" (numbers), "code" (texts, such as "000") and '
        '"kind" (texts, such as "a").',
        'Other columns left out: "row" (an id), "item_id" (an id), "tags" (not one short text or number a row), '
        '"remark" (55 different texts) and "source" (one value throughout).',
    )
    assert (task.fingerprint, load_task(PLAIN).factor_settings) == (load_task(PLAIN).fingerprint, {})
    assert task.factor_settings != load_task([rows[0] | {"depth": 9}, *rows[1:]]).factor_settings
    for data in (pd.DataFrame(rows).to_csv().encode(), pd.DataFrame(rows).to_parquet()):
        assert parse_task(data, "t").factor_settings == task.factor_settings


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1", "２", "NaN", "#DIV/0!", "2.0"], [1, 2, None, None, 2]),
        (["long", "Long.", "short", "long"], ["long", "long", "short", "long"]),
        (["1,5", "2", "2"], ["1,5", "2", "2"]),
    ],
)
def test_a_factor_s_levels_as_people_type_them(cells, levels):
    task = load_task([row | {"size": cell} for row, cell in zip(PLAIN, cells, strict=False)])
    assert [dict(row.factors).get("size") for row in task.examples] == levels


def test_unknown_columns_are_listed_and_none_is_suggested():
    rows = [{"known_id": n, "attribute": ["Rome", "Paris"][n % 2], "prompt": f"X{n} lies in"} for n in range(9)]
    with pytest.raises(RasteerError) as refusal:
        load_task(rows)
    assert str(refusal.value) == (
        'list: no column is clearly the answer. Its columns are known_id ("0"), attribute ("Rome") and prompt '
        '("X0 lies in"). Say which is which, as in --columns answer=COLUMN (in Python, columns=).'
    )
    assert load_task(rows, columns="answer=attribute").answers == [" Rome", " Paris"]


def test_token_ids_are_recognised_and_never_scored_as_text_unnoted():
    rows = [{"clean": f"Bob waved {n} to", "correct_idx": 5506, "incorrect_idx": 5811.0} for n in range(9)]
    task = load_task(rows)
    assert task.columns == {"prompt": "clean", "answer_id": "correct_idx", "wrong_id": "incorrect_idx"}
    assert task.examples[0].offered == ("<token 5506>", "<token 5811>")
    assert "give it as answer_id" in load_task(rows, columns="answer=correct_idx").notes[1]
    assert load_task([row | {"output": " Ann"} for row in rows]).columns == {"prompt": "clean", "answer": "output"}
    assert load_task([row | {"correct_idx": "[1, 22]"} for row in rows]).answers == ["<token 1>", "<token 22>"]
    with pytest.raises(RasteerError, match=r"answer=COLUMN .* not taken for token ids unasked"):
        load_task([row | {"correct_idx": 2} for row in rows])
    for cell in ("5,506", "Ann", -12, 1.5):
        with pytest.raises(RasteerError, match=r"row 0: the answer's token id is .* whole number"):
            load_task([row | {"correct_idx": cell} for row in rows])


def test_a_record_that_reads_like_a_header_is_a_row():
    rows = [{"input": word, "output": other} for word, other in (("input", "output"), ("up", "down"), ("a", "b"))]
    assert parse_task(json.dumps(rows).encode(), "t").answers == load_task(rows).answers == ["output", "down", "b"]


def test_a_file_of_test_rows_can_be_evaluated():
    task = load_task([row | {"split": "test"} for row in PLAIN])
    assert len(task.split("test")) == len(task.split("all")) == len(load_task(PLAIN).split("all")) == 60
    assert task.description["prompts"] == load_task(PLAIN[::-1], seed=1).description["prompts"]
    with pytest.raises(RasteerError, match="has no train rows"):
        task.require_split("train")


def test_a_stored_note_on_the_file_gives_way_to_the_current_one():
    stored = ["A leading space was added to the answer in row 2.", "Means over 8 of 9 training prompts."]
    task = load_task([*PLAIN, PLAIN[0]])
    assert current_notes(task, stored) == ["Repeats of an earlier row were left out: row 60.", stored[1]]


def test_a_plan_is_known_to_have_been_chosen_on_the_rows():
    task = load_task(PLAIN)
    chosen = {"result": "top-k", "task_fingerprint": task.fingerprint, "task_description": task.description}
    assert reuse_notes(task, "all", chosen) and reuse_notes(load_task(PLAIN, seed=1), "test", chosen)
    assert not reuse_notes(task, "test", chosen) and not reuse_notes(load_task(PLAIN[:9]), "all", chosen)
    assert not reuse_notes(task, "all", chosen | {"result": "by hand"})


def as_parquet(columns, **options):
    pq.write_table(pa.table(columns), out := io.BytesIO(), compression="zstd", **options)
    return out.getvalue()


@pytest.mark.slow
def test_a_parquet_category_counts_once():
    answers = pd.Categorical([f" the answer numbered {n % 4000}" for n in range(20_000)])
    frame = pd.DataFrame({"prompt": [f"Question {n}" for n in range(20_000)], "answer": answers})
    assert len(parse_task(frame.to_parquet(), "t").answers) == 4000


@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_in_any_encoding_and_in_groups(encoding):
    frame = pd.DataFrame(PLAIN).assign(answer=lambda frame: [[answer, "x"] for answer in frame["answer"]])
    data = frame.to_parquet(row_group_size=7, use_dictionary=encoding is None, column_encoding=encoding)
    assert parse_task(data, "t").examples == load_task(frame).examples


def test_a_parquet_column_that_unpacks_to_gigabytes_is_never_unpacked():
    repeats = pa.DictionaryArray.from_arrays(pa.array([0] * 30_000), pa.array(["x" * 100_000]))
    lists = pa.ListArray.from_arrays([0, 10_000, 20_000, 30_000], repeats)
    data = as_parquet({"prompt": ["a(", "b(", "c("], "answer": [")", "]", ")"], "junk": lists}, store_schema=False)
    assert len(data) < 2000 and parse_task(data, "t").answers == [")", "]"]
    with pytest.raises(RasteerError, match=r"row 1: the answer is in a column .* over 100 MB"):
        parse_task(data, "t", columns="answer=junk")


@pytest.mark.parametrize("options", [{"shots": "2"}, {"seed": None}, {"template": ["{prompt}"]}, {"chat": "no"}])
def test_options_of_the_wrong_type(options):
    with pytest.raises(RasteerError, match=f"{next(iter(options))} must be"):
        load_task(PLAIN, **options)


def test_spaced_brackets_take_a_space_and_a_year_is_not_advised_one():
    rows = [{"prompt": f"Close these {n}: ( [", "answer": "] )"} for n in range(3)]
    assert load_task(rows, add_space=True).answers == [" ] )"]
    assert not needs_space("The war ran from 1741 to 17", "45")


def test_a_space_is_advised_only_where_the_model_prefers_it():
    probe = spacing_probe(load_task([{"prompt": f"Key {n} is", "answer": ["big", " red"][n % 2]} for n in range(99)]))
    rows = probe.examples
    assert {row.offered for row in rows} == {("big", " big"), (" red", "red")} and len(rows) <= 32
    assert spacing_advice(rows, [True] * len(rows)) == []
    (add,) = spacing_advice(rows, [row.answer == " red" for row in rows])
    (remove,) = spacing_advice(rows, [row.answer == "big" for row in rows])
    assert '" big" to "big". To add the space, use --add-space' in add and '"red" to " red". Remove' in remove
    assert spacing_probe(load_task("parentheses")) is None
