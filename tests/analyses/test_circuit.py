"""The circuit, ablations, the map and an MLP's inspection, as users get them."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.circuit.edge_scores import Contrast, cut_edge, paired_rows
from rasteer_core.analyses.circuit.graph import SHARES, circuit_model_distance
from rasteer_core.analyses.circuit.passes.edges import cut_edges
from rasteer_core.analyses.circuit.paths import live_edges
from rasteer_core.analyses.circuit.words import highlights
from rasteer_core.analyses.common.pairs import AT_LAST
from rasteer_core.dashboard.panels.circuit import edges_with_cuts
from rasteer_core.engine.pairing import pair_up
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import PROMPT

LETTERS = "abcdefghijklmnopqrstuvwxyz"


@pytest.fixture(scope="module")
def reference(tiny):
    return Reference(tiny())


@pytest.fixture(scope="module")
def telling_rows(reference):
    """A random model follows no task, so each row's answers are the letters that its counterfactual moves most."""
    tokens = reference.tokenizer.convert_tokens_to_ids(list(LETTERS))
    rows = []
    for number in range(10, 40):
        prompt, other = f"f(g({number},", f"f(g+{number + 50},"
        change = (reference.logits(reference.encode(prompt)) - reference.logits(reference.encode(other)))[tokens]
        answers = {"answer": LETTERS[change.argmax()], "wrong": LETTERS[change.argmin()]}
        split = "train" if number < 18 else "test" if number < 36 else "dev"
        rows.append({"prompt": prompt, "counterfactual": other, "split": split, **answers})
    return rows


@pytest.fixture
def telling(tiny, telling_rows):
    return Study(tiny(), telling_rows)


@pytest.mark.slow
def test_the_command_lists_confirms_and_saves_the_edges(rasteer, tiny, telling_rows, tmp_path):
    pd.DataFrame(telling_rows).to_csv(tmp_path / "task.csv", index=False)
    fields = rasteer("circuit", tiny(), "--task", tmp_path / "task.csv", "--edges", 12, "--save", tmp_path / "c.json")
    assert (fields["total_edges"], fields["prompts"], fields["held_out"]) == (262, 8, 22)
    sizes = [abs(edge["score"]) for edge in fields["edges"]]
    assert sizes == sorted(sizes, reverse=True)
    assert [edge["real"] is None for edge in fields["edges"]] == [False] * 10 + [True] * 2
    assert [point["edges"] for point in fields["curve"]] == [1, 3, 5, 13, 26, 32, 52, 131]
    assert all(point["low"] <= point["faithfulness"] <= point["high"] for point in fields["curve"])
    assert abs(1 - fields["curve"][-1]["faithfulness"]) < abs(1 - fields["curve"][-1]["random"])
    faithful = [point["edges"] for point in fields["curve"] if 0.8 <= point["faithfulness"] <= 1.2]
    assert fields["faithful_from"] == min(faithful, default=None)

    saved = json.loads((tmp_path / "c.json").read_text())
    assert saved["cfg"] == {"n_layers": 3, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 32}
    assert len(saved["edges"]) == 262 and len(saved["nodes"]) == 17
    assert {"input->a0.h0<q>", "a0.h3->m0", "m1->a2.h1<v>", "m2->logits"} <= saved["edges"].keys()
    kept = [abs(edge["score"]) for edge in saved["edges"].values() if edge["in_graph"]]
    assert sorted(kept, reverse=True) == [abs(edge["score"]) for edge in fields["edges"] if edge["live"]]
    assert 0 < len(kept) < 12


@pytest.mark.slow
def test_a_stored_circuit_shows_itself_and_an_edge_is_cut_as_the_largest_were(telling):
    circuit = telling.circuit()
    setup = setup_of(telling)
    assert cut_edge(setup, int(circuit.order[3])).compute().lost == pytest.approx(circuit.real[3], abs=1e-4)
    assert "8 training prompts" in circuit.procedure() and "22 held-out prompts" in circuit.procedure()
    forwards = setup.runner.model.forwards
    assert "<svg" in telling.circuit()._repr_html_()
    assert setup.runner.model.forwards == forwards
    assert all(circuit.plot(name).data for name in circuit.charts())
    for size in (32, 10**6):
        drawing = ElementTree.fromstring(circuit.svg(size, dict.fromkeys(circuit.graph.sources, "<b>&")))
        assert len(drawing.findall("*[@class='edge']")) == len(circuit.live(size))
        assert not drawing.findall(".//{*}b") and "<b>&" in "".join(drawing.itertext())


@pytest.mark.parametrize("longer", ["", "1"])
def test_dropping_the_dead_edges_changes_no_margin_and_dropping_a_live_one_does(
    tiny, telling_rows, monkeypatch, longer
):
    monkeypatch.setattr(Contrast, "require_telling", lambda *_: None)
    study = Study(tiny(), [row | {"counterfactual": longer + row["counterfactual"]} for row in telling_rows[6:12]])
    circuit = study.circuit(steps=1)
    assert circuit.at_last == ("at the last token" in circuit.sentence) == (AT_LAST in circuit.notes) == bool(longer)
    assert all(("from a head or" in text) == bool(longer) for text in (circuit.svg(), circuit.methods))
    setup = setup_of(study)
    pairs, (_, counterfactual) = pair_up(setup.runner, paired_rows(setup, ["train"], 1))
    chosen = np.random.default_rng(0).permutation(circuit.total_edges)[:60]
    live = live_edges(circuit.graph, chosen, circuit.at_last)
    assert 5 < len(live) < 55
    kept = [[], chosen, live, *(np.delete(live, place) for place in range(len(live)))]
    nothing, whole, pruned, *less = cut_edges(setup.runner, circuit.graph, pairs, [*map(circuit.graph.keeping, kept)])[
        0
    ]
    assert nothing == pytest.approx(counterfactual[0], abs=1e-4)
    assert pruned == pytest.approx(whole, abs=1e-4)
    assert np.mean(np.abs(np.array(less) - whole) > 1e-5) > 0.8


@pytest.mark.slow
def test_the_csv_holds_the_cuts_that_were_made(telling):
    circuit = telling.circuit()
    setup = setup_of(telling)
    drawn = int(circuit.kept(32)["rank"].iloc[-1])
    lost = {rank: cut_edge(setup, int(circuit.order[rank - 1])).compute().lost for rank in (drawn, 200)}
    table = edges_with_cuts(setup, circuit, 32, 200).set_index("rank")
    assert table["real"].loc[11:].dropna().to_dict() == lost
    assert list(table.index) == [*circuit.kept(32)["rank"], 200]


@pytest.mark.slow
def test_the_sentence_follows_the_curve_and_makes_no_claim_from_a_handful(telling):
    measured = telling.circuit(steps=1)

    def with_curve(*kept, **changes):
        return replace(measured, curve=measured.curve.assign(faithfulness=kept), **changes)

    assert "keep 2% of the behaviour, so they are not the circuit" in with_curve(0, 0, 0, 0, 0, 0.02, 0.5, 1).sentence
    assert with_curve(0, 0, 0, 0, 0, 0, 0.797, 0.9).faithful_from == 131
    assert "79.7%" in with_curve(0, 0, 0, 0, 0, 0, 0.797, 0.9).sentence_at(52)
    assert "so they are a faithful circuit" in with_curve(0, 0, 0, 0, 0.9, 1, 1, 1).sentence
    assert "52 largest of 262 edges keep 50%" in with_curve(0, 0, 0, 0, 0, 0.02, 0.5, 1).sentence_at(52)
    assert "overshoots, and no size" in with_curve(0, 0, 0, 0, 0, 2, 2, 2).sentence
    for unmeasured in (with_curve(*[1.0] * 8, held_out=5), with_curve(*[np.nan] * 8)):
        assert "only candidates" in unmeasured.sentence
        assert (unmeasured.faithful_from, unmeasured.cmd) == (None, None)


def test_the_highlights_name_who_writes_and_who_opposes(telling):
    circuit = telling.circuit(steps=1)
    edges = circuit.graph.ends(np.arange(circuit.total_edges))
    scores = np.zeros(len(edges))
    given = {("L0H1", "logits"): 1, ("MLP2", "logits"): 3, ("L0H1", "MLP1"): -2, ("L0H1", "MLP2"): -1.5}
    scores[list(map(edges.index, given))] = list(given.values())
    words = highlights(replace(circuit, scores=scores).table)
    assert "L0H1 (+1.00) writes most" in words and "MLP1 and MLP2 work against L0H1" in words
    assert "work against" not in highlights(replace(circuit, scores=np.minimum(scores, 0)).table)


def test_cmd_is_the_area_between_the_curve_and_one():
    assert circuit_model_distance([1] * len(SHARES)) == 0
    assert circuit_model_distance([0] * len(SHARES)) == pytest.approx(0.749)
    assert circuit_model_distance([2] * len(SHARES)) == pytest.approx(0.749)


def test_a_task_that_will_not_do_is_refused_with_a_pairs_tokens(tiny, telling_rows):
    swapped = [row | {"answer": row["wrong"], "wrong": row["answer"]} for row in telling_rows]
    same = [row | {"counterfactual": row["prompt"]} for row in telling_rows]
    shown = r"\nPrompt .*\nCounterfactual "
    for task, reason in (
        ("agreement", "no counterfactuals"),
        (swapped, f"does not follow.*{shown}.*«\\+»"),
        (same, f"differ from its prompt.*{shown}"),
    ):
        with pytest.raises(RasteerError, match=reason):
            Study(tiny(), task).circuit()


@pytest.mark.parametrize("options", [["--prompts", 0], ["--steps", 0], ["--edges", 0], ["--save", "/"]])
def test_bad_options_are_refused(rasteer, tiny, options):
    assert "does not follow" not in rasteer("circuit", tiny(), *options, fails=True)


def test_an_mlp_is_inspected_as_all_its_neurons(pair):
    study, reference = pair
    seen = study.inspect("mlp1", PROMPT, expect="))", against=")")
    right, wrong = reference.tokenizer.convert_tokens_to_ids(["))", ")"])

    def margin(scale):
        def change(module, value):
            value *= scale if module is reference.mlp[1] else 1

        logits = reference.run(reference.encode(PROMPT), change=change)[0][-1]
        return float(logits[right] - logits[wrong])

    assert seen.total_effect == pytest.approx(margin(1) - margin(0), abs=1e-3)
    assert seen.sensitivity == pytest.approx((margin(1.01) - margin(0.99)) / 0.02, abs=0.01)
    assert seen.through["change"].sum() == pytest.approx(margin(1.5) - margin(1), abs=1e-3)
    assert seen.part == pytest.approx(study.explain(PROMPT, expect="))", against=")").neurons[1].sum(), abs=1e-4)
    assert "MLP0" in seen.fed_by["name"].tolist() and "MLP2" not in seen.fed_by["name"].tolist()
    assert all(seen.plot(name).data for name in seen.charts())
    with pytest.raises(RasteerError, match="MLP3 does not exist"):
        study.inspect("MLP3", PROMPT)
