"""From a researcher's file to a result: chat, token ids, notes, splits, and what is never written over."""

import shutil

import pandas as pd
import pytest

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.cli import main
from rasteer_core.version import VERSION
from tests.reference import Reference

ROWS = pd.DataFrame({"prompt": [f"Key {n}" for n in range(12)], "answer": [" is", " are"] * 6})


@pytest.fixture
def mine(tmp_path):
    ROWS.to_csv(tmp_path / "mine.csv", index=False)
    return tmp_path / "mine.csv"


def test_the_version(rasteer, tiny, mine, capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"rasteer {VERSION}\n"
    scanned = rasteer("scan", tiny(), "--task", mine, "--shots", 1)
    assert scanned["provenance"]["version"] == VERSION
    assert all(part in scanned["methods"] for part in ("6 train, 3 dev and 3 test", "1 solved training row", VERSION))


@pytest.mark.slow
def test_chat(rasteer, tiny, mine, tmp_path):
    assert f"{tiny()} has no chat template" in rasteer("scan", tiny(), "--task", mine, "--chat", fails=True)
    folder = shutil.copytree(tiny(), tmp_path / "chat")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}[turn]{{ m.content }}[end]\n{% endfor %}")
    explanation = Study(folder, mine, chat=True).explain("Key 0")
    assert "".join(explanation.tokens) == "[turn]Key 0[end]\n" and "fixed at 2025-10-15" in explanation.methods
    assert not any("white space" in warning for warning in explanation.warnings)
    assert "template tokens" in explanation.plot("sources").layout.yaxis.ticktext[0]


@pytest.mark.slow
def test_token_ids_give_what_their_texts_give(tiny):
    ids = ROWS.assign(answer_id=[Reference(tiny()).encode(text)[-1] for text in ROWS["answer"]]).drop(columns="answer")
    by_id, by_text = (Study(tiny(), rows).evaluate(split="all").prompts["margin_before"] for rows in (ids, ROWS))
    assert len(by_id) == 12 and by_id.tolist() == pytest.approx(by_text.tolist())


def test_a_mended_file_loses_its_note(rasteer, tiny, mine):
    ROWS.assign(answer=ROWS["answer"].str.strip()).to_csv(mine, index=False)
    assert "space was added" in str(rasteer("scan", tiny(), "--task", mine, "--add-space")["warnings"])
    ROWS.to_csv(mine, index=False)
    assert "space was added" not in str(rasteer("scan", tiny(), "--task", mine)["warnings"])


def test_every_row_is_scored_with_a_warning_if_the_plan_was_chosen_on_them(rasteer, tiny, mine, tmp_path):
    steer, plan = ["steer", tiny(), "--task", mine, "--no-controls"], tmp_path / "plan.json"
    assert "was chosen" not in str(rasteer(*steer, "--top-k", 1, "--scale", 2, "--save", plan)["warnings"])
    whole = rasteer(*steer, "--plan", plan, "--split", "all")
    assert whole["table"][0]["n"] == 12 and "was chosen" in whole["warnings"][0]
    ROWS.assign(split="test").to_csv(mine, index=False)
    assert rasteer(*steer, "--plan", plan)["warnings"][0] == whole["warnings"][0]
    assert "has no train rows" in rasteer("scan", tiny(), "--task", mine, fails=True)


def test_an_input_is_never_written_over(rasteer, tiny, mine):
    assert "destroy an input" in rasteer("effects", tiny(), "--task", mine, "--csv", mine, fails=True)
    assert pd.read_csv(mine).equals(ROWS)


def test_neither_a_figure_nor_a_base_model_is_an_exception(rasteer, tiny, tmp_path):
    (picture := tmp_path / "card.png").touch()
    assert "destroy an input" in rasteer("circuit", tmp_path, "--figure", picture, fails=True)
    assert "destroy an input" in rasteer("effects", tiny(), "--base", tmp_path, "--csv", picture, fails=True)


def test_an_experiment_gives_the_counts_that_it_used(tiny):
    finding = Study(tiny(), ROWS).sweep(top_k=[1], scale=2, quick=True)
    assert "Prompts behind each figure: 3." in finding.notes and "too uncertain" in finding.sentence


@pytest.mark.parametrize(
    "call",
    [
        lambda study: study.explain(["a", "b"]),
        lambda study: study.explain("a", expect=5),
        lambda study: study.generate(["a"]),
        lambda study: study.inspect(3, "a"),
        lambda study: study.effects(prompts="8"),
        lambda study: study.sweep(top_k=5),
        lambda study: study.report(None),
        lambda study: Study(["a"]),
        lambda study: Plan("a", ["L0H0"]),
    ],
)
def test_arguments_of_the_wrong_type(study, call):
    with pytest.raises(RasteerError, match="must be"):
        call(study)
