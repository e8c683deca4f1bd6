"""Effects over a task equal their definitions, computed one prompt at a time with plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.effects import effects
from rasteer_core.components import Component
from rasteer_core.method.effects import EFFECTS, Moments
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import small_task

STEP = 0.01


def paired_task(forced=True):
    """One sub-task's counterfactuals have another length."""

    def paired(row):
        other = row.prompt.replace("#print", "#print print" if row.subtask == "4-paren" else "#str")
        return replace(row, counterfactual=(other, ""), wrong=("x",) * forced)

    return Task("paired", tuple(map(paired, small_task(2).examples)), columns={"counterfactual": "corrupt"})


@torch.no_grad()
def logits_towards(reference, shape, name, tokens, other, share):
    """With the component moved a share of the way to its value on `other`, or with none, to zero."""
    layer, kind, number = Component.parse(name)
    seen = []

    def hook(_, inputs):
        own = inputs[0].clone().unflatten(-1, (shape.width(kind), -1))
        seen.append(own[..., number, :].clone())
        own[..., number, :] += share * ((seen[0] if other else 0) - own[..., number, :])
        return own.flatten(-2)

    with (reference.attention if kind == "head" else reference.mlp)[layer].register_forward_pre_hook(hook):
        if other:
            reference.model(torch.tensor([other]))
        return reference.model(torch.tensor([tokens])).logits[0, -1].double()


@pytest.mark.slow
def test_effects_equal_their_definitions(tiny, family):
    forced = family != "llama"
    study, reference = Study(tiny(family), paired_task(forced)), Reference(tiny(family))
    setup, found = setup_of(study), study.effects()
    table, items = found.table.set_index("name"), setup.encoded.split("train")
    assert 0 < sum(item.counterfactual is not None for item in items) < len(items)
    seen = [study.explain(setup.task.examples[item.example].prompt) for item in items]
    assert found.margin == pytest.approx(np.mean([each.margin for each in seen]), abs=1e-3)
    for name in found.confirmed["name"].groupby(found.confirmed["name"].str.contains("N")).first():
        values = {effect: [] for effect in (*EFFECTS, "real_patching")}
        for item, one in zip(items, seen, strict=True):

            def margin(other, share, item=item, one=one, name=name):
                logits = logits_towards(reference, setup.shape, name, item.prompt, other, share)
                return float(logits[one.subject_id] - logits[one.rival_id])

            layer, kind, number = Component.parse(name)
            values["direct"].append((one.heads if kind == "head" else one.neurons)[layer, number])
            values["sensitivity"].append((margin(None, -STEP) - margin(None, STEP)) / (2 * STEP))
            if other := item.counterfactual:
                values["patching"].append((margin(other, -STEP) - margin(other, STEP)) / (2 * STEP))
                values["real_patching"].append(margin(other, 0) - margin(other, 1))
        for effect, own in values.items():
            expected = [np.mean(own), np.std(own, ddof=1) / len(own) ** 0.5]
            assert table.loc[name, [effect, f"{effect}_error"]].tolist() == pytest.approx(expected, rel=0.02, abs=2e-3)
        by_subtask = found.by_subtask.query("name == @name").set_index("subtask")
        assert by_subtask.loc["2-paren", "direct"] == pytest.approx(np.mean(values["direct"][1::4]), abs=1e-3)
        assert np.isnan(by_subtask.loc["4-paren", "patching"])


def test_moments_of_none_one_and_several():
    moments = Moments(3, 1)
    for group, value in ((1, 5.0), (2, 1.0), (2, 3.0)):
        moments.add(group, np.array([value]))
    mean, error = moments.mean_and_error()[..., 0]
    np.testing.assert_allclose(mean, [3, np.nan, 5, 2])
    np.testing.assert_allclose(error, [2 / 3**0.5, np.nan, np.nan, 1], rtol=1e-6)


def test_effects_rank_by_sign_and_steer(tiny):
    study = Study(tiny(), paired_task())
    found = study.effects()
    for by in EFFECTS:
        best = found.table.query("kind == 'head'").nlargest(3, by)["name"].tolist()
        plan = found.top(3, 2.0, by=by)
        assert (list(plan.scales), plan.provenance["settings"]["ranking"]) == (best, by)
        named = found.table.query("kind == 'head'").nlargest(1, by.replace("patching", "real_patching"))["name"].item()
        assert f"{named} does most" in found.sentence_on(by)
        swept = study.sweep(by, top_k=[3], scale=2.0)
        assert swept.table["accuracy"].tolist() == list(study.evaluate(plan).after.values())
        assert "forced choice" in swept.sentence and "top1" in swept.table


def test_the_sentence_names_a_head_that_works_against_though_ten_larger_ones_work_for(tiny, monkeypatch):
    study = Study(tiny(), paired_task())
    monkeypatch.setitem(effects._CONFIRMED, "head", 1)
    found = study.effects()
    heads = found.table.query("kind == 'head'").set_index("name")
    assert {heads["patching"].idxmin(), heads["patching"].idxmax()} == set(heads["real_patching"].dropna().index)
    assert "On 8 training prompts" in found.procedure() and "On the 6 that had" in found.procedure()
    measured = np.zeros_like(found.measured["patching"])
    measured[0, 0, :12] = [0.5] * 11 + [-0.125]
    real = {name: [0.4, 0.01] for name in ("L0H0", "L0H1")}
    sentence = replace(found, measured=found.measured | {"patching": measured}, real=real).sentence_on("patching")
    assert "L2H3 works most against it (-0.12, an estimate)" in sentence


def test_with_no_counterfactuals_there_is_no_patching(tiny):
    rows = tuple(replace(row, counterfactual=None) for row in small_task(2).examples)
    found = Study(tiny(), Task("plain", rows)).effects(prompts=5)
    assert found.prompts == 5 and found.table["patching"].isna().all() and found.confirmed.empty
    assert found.sentence.startswith("By sensitivity")
    with pytest.raises(RasteerError, match="Add a counterfactual column"):
        found.top(3, by="patching")


def test_other_counterfactuals_share_the_scan_and_not_the_effects(tiny):
    def study_with(letter):
        rows = [{"prompt": f"f({n}", "answer": ")" * (1 + n % 2), "corrupt": f"{letter}({n}"} for n in range(9)]
        return Study(tiny(), rows)

    one, other = study_with("g"), study_with("h")
    assert one.scan().subtask_of is other.scan().subtask_of
    assert not np.allclose(one.effects().measured["patching"], other.effects().measured["patching"])


def test_stored_effects_open_without_the_model(tiny):
    study = Study(tiny(), paired_task())
    setup, first = setup_of(study), study.effects()
    setup.store.forget()
    before = setup.runner.model.forwards
    assert study.effects().table.equals(first.table)
    assert setup.runner.model.forwards == before


# The 26 heads of Wang et al. (arXiv:2211.00593).
IOI_CIRCUIT = (
    "L2H2 L4H11 L0H1 L3H0 L0H10 L5H5 L6H9 L5H8 L5H9 L7H3 L7H9 L8H6 L8H10 L10H7 L11H10 L9H9 L9H6 L10H0 "
    "L9H0 L9H7 L10H1 L10H2 L10H6 L10H10 L11H2 L11H9"
)


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_shows_the_published_circuits():
    def heads(task):
        return Study("openai-community/gpt2", task).effects(prompts=24).table.query("kind == 'head'").set_index("name")

    ioi = heads("ioi").head(10)
    assert len(set(ioi.index) & set(IOI_CIRCUIT.split())) >= 8
    assert ioi.loc["L10H7", "patching"] < 0 and ioi.loc["L10H7", "real_patching"] < 0
    assert heads("greater-than").index[0] == "L9H1"
