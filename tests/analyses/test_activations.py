"""What a user takes out of a study: a prompt's activations, and the model for hooks of their own."""

import shutil

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Study
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, plan_for, small_task


def test_activations_equal_those_of_plain_transformers_under_a_plan(pair):
    study, reference = pair
    found = study.activations(PROMPT, plan_for(study))
    _, seen = reference.run(reference.encode(PROMPT), SCALES)
    assert "".join(found["tokens"]).endswith(PROMPT)
    for site, modules in (("z", reference.attention), ("neurons", reference.mlp)):
        expected = np.stack([seen[module] for module in modules])
        np.testing.assert_allclose(found[site].reshape(expected.shape), expected, atol=1e-4)
    np.testing.assert_allclose(np.diff(found["stream"], axis=0), found["attention"] + found["mlp"], atol=1e-4)
    patterns = reference.model(torch.tensor([reference.encode(PROMPT)]), output_attentions=True).attentions
    np.testing.assert_allclose(study.activations(PROMPT, sites="pattern")["pattern"], torch.cat(patterns), atol=1e-4)


def test_an_unknown_site_and_arrays_that_would_not_fit_are_refused(study, monkeypatch):
    with pytest.raises(RasteerError, match="one of stream, pattern"):
        study.activations(PROMPT, sites=["resid"])
    monkeypatch.setattr("rasteer_core.engine.activations.free_memory", lambda _: 1000)
    with pytest.raises(RasteerError, match="Name fewer sites"):
        study.activations(PROMPT)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "gemma2", "gpt-neo", "qwen2"])
def test_the_hooked_model_is_the_plain_one_and_nothing_done_to_it_reaches_the_study(tiny, tmp_path, name):
    folder = shutil.copytree(tiny(name), tmp_path / name)
    reference = Reference(folder)
    study = Study(folder, small_task(1))
    model = study.hooked_model()
    tokens = reference.encode(PROMPT)
    assert model.to_tokens(PROMPT).tolist() == [tokens]

    def silence(z, hook):
        z = z.clone()
        z[:, :, 3] = 0
        return z

    gradients = []
    with model.hooks(
        [("blocks.1.attn.hook_z", silence)], [("blocks.0.attn.hook_z", lambda grad, hook: gradients.append(grad))]
    ):
        logits = model(PROMPT)[0]
        logits[-1, 5].backward()
    np.testing.assert_allclose(logits.detach(), reference.run(tokens, {"L1H3": 0})[0], atol=1e-3)
    assert gradients[0].abs().max() > 0

    model.add_hook("blocks.1.attn.hook_z", silence)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(2)
    right, wrong = reference.tokenizer.convert_tokens_to_ids(["))", ")"])
    plain = reference.logits(tokens)
    margin = study.explain(PROMPT, expect="))", against=")").margin
    assert margin == pytest.approx(float(plain[right] - plain[wrong]), abs=1e-3)
