"""The tasks `decoys` and `distance`."""

from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
import transformers

from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.registry import load_task

GPT2 = "openai-community/gpt2"


def twins_of(task):
    """The rows that were written from one drawn statement, with the decoys in one place."""
    twins = defaultdict(list)
    for row in task.examples:
        twins[row.prompt.replace("(", " ").split()[-1], dict(row.factors).get("inside")].append(row)
    return twins.values()


@pytest.mark.parametrize(("name", "levels"), [("decoys", {0, 1, 2}), ("distance", {0, 8, 16, 32})])
def test_twins_cross_the_factor_with_depth_at_one_length_in_one_split(name, levels):
    for twins in twins_of(load_task(name)):
        crossed = Counter((dict(row.factors)["depth"], dict(row.factors)[name]) for row in twins)
        assert crossed == {(depth, level): 1 for depth in (1, 2, 3) for level in levels}
        assert len({(len(row.prompt), row.split) for row in twins}) == 1


@pytest.mark.parametrize("name", ["decoys", "distance"])
def test_a_counterfactual_changes_one_real_opener(name):
    for row in load_task(name).examples:
        other, answer = row.counterfactual
        assert [{a, b} for a, b in zip(row.prompt, other, strict=True) if a != b] == [{"(", "+"}]
        assert read_brackets(other).closers == answer != row.answer == ")" * dict(row.factors)["depth"]


def test_the_factors_count_what_they_name():
    for row in load_task("decoys").examples:
        assert row.prompt.count("(") - len(row.answer) == dict(row.factors)["decoys"]
    for row in load_task("distance").examples:
        assert row.prompt.rpartition("(")[2].count(",") == dict(row.factors)["distance"]
        assert row.prompt.count(",") == 32


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_counts_decoys_and_loses_the_count_with_distance():
    """The method's values are from a few prompts of other wording, so they hold to a few tenths."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    closers = [tokenizer.encode(")" * count)[0] for count in (1, 2, 3, 4)]

    def prompts(name, **levels):
        return [row.prompt for row in load_task(name).split("test") if levels.items() <= dict(row.factors).items()]

    @torch.no_grad()
    def logits(texts):
        tokens = torch.tensor([tokenizer.encode(tokenizer.bos_token + text) for text in texts])
        return model.transformer(tokens).last_hidden_state[:, -1] @ model.lm_head.weight[closers].T

    def expected_closers(texts):
        return float((logits(texts).softmax(-1) @ torch.arange(1.0, 5)).mean())

    for inside, values in (("comment", [1.02, 1.43, 1.87]), ("string", [1.02, 1.43, 1.98])):
        found = [expected_closers(prompts("decoys", depth=1, inside=inside, decoys=count)) for count in (0, 1, 2)]
        assert found == pytest.approx(values, abs=0.3)
    two_open = prompts("decoys", depth=2, inside="string", decoys=0)
    closed_in_string = [")".join(text.rsplit("-", 1)) for text in two_open]
    assert [expected_closers(two_open), expected_closers(closed_in_string)] == pytest.approx([1.80, 1.12], abs=0.15)

    separations = []
    for distance in (0, 8, 16, 32):
        means = [logits(prompts("distance", depth=depth, distance=distance)[:4]).mean(0) for depth in (1, 2, 3)]
        margins = np.diff(np.array(means), axis=1)
        separations.append(np.diff(margins, axis=0).diagonal() / 2)
    two_from_one, three_from_two = np.transpose(separations)
    assert two_from_one == pytest.approx([2.18, 1.87, 1.29, 0.52], abs=0.2)
    assert three_from_two[0] > 0.46 and three_from_two[-1] == pytest.approx(-0.02, abs=0.1)
    assert (np.diff(three_from_two) < 0).all()
    for twins in (*twins_of(load_task("decoys")), *twins_of(load_task("distance"))):
        assert len({len(tokenizer.encode(row.prompt)) for row in twins}) == 1
