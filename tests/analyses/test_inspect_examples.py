"""What a component fires on, against plain transformers."""

import numpy as np
import pytest

from rasteer_core import Study
from rasteer_core.analyses.inspect import examples
from rasteer_core.components import Component
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from rasteer_core.text.documents import render
from tests.reference import Reference
from tests.tiny import SCALES, small_task


@pytest.fixture(autouse=True)
def few_passages(monkeypatch):
    monkeypatch.setattr(examples, "PASSAGES", 6)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_the_examples_are_the_strongest_places_under_a_plan(tiny, kind):
    reference = Reference(tiny(kind))
    fired = examples.firing(setup_of(Study(tiny(kind), small_task())), Intervention(SCALES)).compute()

    def activity(name, text):
        module, columns = reference.slices(name)
        own = reference.run(reference.encode(text), SCALES)[1][module][:, columns].double()
        return ((own @ reference.rows(module)[columns]).norm(dim=-1) if "H" in name else own[:, 0]).numpy()

    for name in ("L2H1", "L2N5"):
        found = fired.examples(Component.parse(name))
        assert found["source"].value_counts().to_dict() == {"prose": 3, "code": 3, "task": 3}
        for row in found[~found["text"].str.contains("\ufffd")].itertuples():
            assert row.activation == pytest.approx(activity(name, row.text)[row.position], abs=1e-3)
            assert reference.tokenizer.decode(reference.encode(row.text)[row.position]) == row.token
        # Llama's neurons are gated, and fire with either sign.
        strength = np.abs if kind == "llama" else np.asarray
        peaks = sorted((strength(activity(name, text))[1:].max() for text in fired.texts["code"]), reverse=True)
        assert strength(found.query("source == 'code'")["activation"].to_numpy()) == pytest.approx(peaks[:3], abs=1e-3)
        # The task's prompts begin alike, and one place there is not shown three times.
        starts = {(*reference.encode(row.text)[: row.position + 1],) for row in found.itertuples()}
        assert len(starts) == len(found)


def test_a_head_names_the_token_that_it_reads(study):
    row = next(study.inspect("L1H1").examples.query("source == 'task'").itertuples())
    seen = study.inspect("L1H1", row.text)
    assert row.read_position == 1 + seen.attention[row.position, 1:].argmax()
    assert row.reads == seen.tokens[row.read_position]


@pytest.mark.parametrize(("name", "measure"), [("L1N3", "its activation"), ("L1H1", "norm of its output")])
def test_the_result_shows_its_examples_and_says_how_they_were_found(study, name, measure):
    found = study.inspect(name)
    assert found.summary()[1]["context"].tolist() == found.examples["context"].tolist()
    assert "very little text" in repr(found) and measure in found.methods and "6 passages" in found.methods


def test_the_command_gives_examples_and_says_how_little_text_there_is(rasteer, tiny, task_file):
    found = rasteer("inspect", tiny(), "L1N3", "--task", task_file)
    assert len(found["examples"]) == 9
    assert {"text", "position", "activation"} <= set(found["examples"][0])
    assert any("very little text" in warning and "6 passages" in warning for warning in found["warnings"])
    assert rasteer("inspect", tiny(), "MLP1", "--task", task_file)["examples"] is None


def test_a_passage_stays_text():
    peaks = np.array([2.0, 0, 2, 0]).reshape(4, 1, 1, 1)
    fired = examples.Firing({"task": [""]}, {"task": [["«a»", "<b>", "<i>", "\n"]]}, {"task": peaks}, heads=1)
    page = render("examples", examples=fired.examples(Component.parse("L0H0")), titles={"task": "Task"})
    assert r'\xaba\xbb&lt;b&gt;<span class="chip" data-count="">&lt;i&gt;</span>↵' in page
