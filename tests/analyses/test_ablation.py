"""An ablation equals hooks by hand on plain transformers, whatever is replaced, where, and under which plan."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.common.pairs import AT_LAST
from tests.reference import Reference
from tests.tiny import small_task

DATA = Path(__file__).parents[1] / "data"
HEADS = [f"L{layer}H{head}" for layer in range(3) for head in range(4)]
TASK = replace(small_task(2), examples=tuple(row for row in small_task(2).examples if row.subtask != "4-paren"))
UNEQUAL = [
    {"prompt": f"f([{n},", "answer": "]", "wrong": ")", "counterfactual": other, "split": split}
    for split, numbers in (("train", (11, 22, 33)), ("test", (44, 55, 66)), ("dev", (77, 88, 99)))
    for n, other in zip(numbers, ("[f(a, 1,", "f(1,", "[f(123,"), strict=True)
]


@pytest.fixture(scope="module")
def reference(tiny):
    return Reference(tiny())


def logits_with(reference, tokens, names, positions, values, scales=None):
    """`values(module, activation)` is what these components take at these positions."""

    def change(module, value):
        for name in names:
            own, columns = (reference.mlp[int(name[3:])], slice(None)) if "MLP" in name else reference.slices(name)
            if own is module:
                value[positions, columns] = values(module, value)[positions, columns]

    return reference.run(tokens, scales, change)[0]


@pytest.mark.parametrize("replacement", ["zero", "mean", "counterfactual"])
@pytest.mark.parametrize(
    ("keep", "at", "scales"),
    [(False, "all", {}), (True, "all", {}), (False, "last", {}), (False, 11, {}), (False, -2, {"L0H1": 3, "L0N1": 4})],
)
@pytest.mark.slow
def test_an_ablation_equals_hooks_by_hand(tiny, reference, replacement, keep, at, scales):
    chosen = ["L0H1", "L2H3"] if keep else ["L0H1", "L2H3", "L1N7", "L2N3", "MLP0"]
    removed = [name for name in HEADS if name not in chosen] if keep else chosen
    split = "dev" if scales else "test"
    training = [reference.run(reference.encode(row.prompt), scales)[1] for row in TASK.split("train")]
    positions = {"all": slice(None), "last": slice(-1, None), 11: slice(11, 12), -2: slice(-2, -1)}[at]
    stretches = (slice(1), slice(1, -1), slice(-1, None)) if at == "all" else [positions]

    def margin(row):
        other = reference.run(reference.encode(row.counterfactual[0]), scales)[1]

        def values(module, value):
            new = other[module].clone() if replacement == "counterfactual" else torch.zeros_like(value)
            for stretch in stretches if replacement == "mean" else ():
                new[stretch] = torch.cat([run[module][stretch] for run in training]).mean(0).to(new)
            return new

        logits = logits_with(reference, reference.encode(row.prompt), removed, positions, values, scales)[-1]
        right = reference.tokenizer.convert_tokens_to_ids(row.answer)
        return float(logits[right] - np.delete(logits.numpy(), right).max())

    margins = list(map(margin, TASK.split(split)))
    study = Study(tiny(), TASK)
    plan = Plan(str(tiny()), scales) if scales else None
    ablation = study.ablate(chosen, plan, replacement=replacement, keep=keep, at=at, split=split)
    assert ablation.margin_after == pytest.approx(np.mean(margins), abs=1e-4)
    assert np.mean(list(ablation.after.values())) == pytest.approx(np.mean(np.array(margins) > 0))
    assert len({round(getattr(ablation, f"margin_{side}"), 3) for side in ("before", "after", "random")}) == 3
    assert ablation.plot().data
    assert ablation.sentence.startswith("Under the plan") == bool(scales)
    assert f"on 6 {split} prompts" in ablation.procedure()
    assert ("means over 6 training prompts" in ablation.procedure()) == (replacement == "mean")


@pytest.mark.slow
def test_patching_goes_on_through_an_answers_tokens(tiny):
    """With everything patched, each token of both answers is as likely as after the counterfactual itself."""
    rows = pd.read_csv(DATA / "two-token.csv").head(3)
    rows["prompt"] = rows["prompt"].str.replace("York", "Yorker")  # as many of this tokenizer's tokens as Jersey
    study = Study(tiny(), rows)
    patched = study.ablate([*HEADS, "MLP0", "MLP1", "MLP2"], replacement="counterfactual")
    swapped = Study(tiny(), rows.assign(prompt=rows["counterfactual"])).ablate(["L0H0"], replacement="zero")
    assert patched.at == "all"
    assert patched.margin_after == pytest.approx(swapped.margin_before, abs=1e-3)
    assert abs(patched.margin_after - patched.margin_before) > 0.1


def test_pairs_of_unequal_length_are_patched_at_the_last_token(tiny, reference):
    right, wrong = reference.tokenizer.convert_tokens_to_ids(["]", ")"])

    def margin(row, name, share=1.0):
        other = reference.run(reference.encode(row["counterfactual"]))[1]

        def values(module, value):
            return value + share * (other[module][-1] - value)

        logits = logits_with(reference, reference.encode(row["prompt"]), [name], slice(-1, None), values)[-1]
        return float(logits[right] - logits[wrong])

    study = Study(tiny(), UNEQUAL)
    ablation = study.ablate(["MLP1"], replacement="counterfactual")
    assert ablation.margin_after == pytest.approx(np.mean([margin(row, "MLP1") for row in UNEQUAL[3:6]]), abs=1e-4)
    effects = study.effects()
    confirmed = effects.confirmed.set_index("name")
    for name in (confirmed.index[0], confirmed.filter(like="N", axis=0).index[0]):
        at = {share: np.mean([margin(row, name, share) for row in UNEQUAL[:3]]) for share in (-0.01, 0, 0.01, 1)}
        expected = [(at[-0.01] - at[0.01]) / 0.02, at[0] - at[1]]
        assert confirmed.loc[name, ["patching", "real_patching"]].tolist() == pytest.approx(expected, abs=2e-3)
    for result in (ablation, effects):
        assert "at the last token" in result.sentence
        assert "the last token" in result.procedure()
        assert AT_LAST in result.notes
    with pytest.raises(RasteerError, match=r"differ in length.*\nPrompt +\(7 tokens.*\nCounterfactual \([589] "):
        study.ablate(["MLP1"], replacement="counterfactual", at=2)


def test_prompts_that_lack_the_position_are_left_out(tiny):
    study = Study(tiny(), TASK)
    ablation = study.ablate(["L0H0"], at=16)
    assert list(ablation.after) == ["2-paren", "3-paren"]
    assert "no position 16 are left out: 2 of 6" in " ".join(ablation.notes)
    assert ablation.mean_prompts == 4
    with pytest.raises(RasteerError, match="has a position 99: the longest has"):
        study.ablate(["L0H0"], at=99)


@pytest.mark.slow
def test_the_ablate_command(rasteer, tiny, task_file, study):
    start = ["ablate", tiny(), "--task", task_file]
    fields = rasteer(*start, "L1H1", "l0h2", "mlp1", "--with", "zero", "--at", "-2")
    assert fields["before"] == study.evaluate().before
    assert fields["after"].keys() == fields["random"].keys() == fields["before"].keys()
    assert fields["margin_before"] != fields["margin_after"]
    assert (fields["at"], fields["prompts"]) == (-2, 48)
    assert "no counterfactuals" in rasteer(*start, "L1H1", "--with", "counterfactual", fails=True)
    assert "Only heads" in rasteer(*start, "L1N1", "--keep", fails=True)
    assert "does not exist" in rasteer(*start, "L9H1", fails=True)
    assert "all, last or a whole number" in rasteer(*start, "L1H1", "--at", "first", fails=True)


@pytest.mark.real
@pytest.mark.reproduction
def test_on_gpt2_a_late_difference_and_an_unequal_pair_are_both_patched():
    kept = Study(task=DATA / "two-token.csv").ablate(["L0H0"], replacement="counterfactual", keep=True, prompts=2)
    assert (kept.before, kept.after) == ({"all": 1}, {"all": 0})
    effects = Study(task=DATA / "unequal-pairs.csv").effects(prompts=4)
    assert effects.at_last
    assert effects.sentence.startswith("By real patching")
