"""An exported model is the steered one, and appears whole or not at all."""

import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from rasteer_core import Plan, Study
from rasteer_core.errors import RasteerError
from rasteer_core.study import setup_of
from tests.forwards import next_logits
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, edit_json, plan_for


def test_export_neither_overwrites_nor_leaves_half_a_folder(study, tmp_path, monkeypatch):
    parent = tmp_path / "exports"
    (parent / "mine").mkdir(parents=True)
    (parent / "mine" / "notes.txt").write_text("keep")
    with pytest.raises(RasteerError, match="not an empty folder"):
        study.export(plan_for(study), parent / "mine")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rasteer_core.analyses.steer.export._model_card", full_disk)
    with pytest.raises(RasteerError, match="No space"):
        study.export(plan_for(study), parent / "new")
    assert sorted(path.name for path in parent.rglob("*")) == ["mine", "notes.txt"]


def test_a_terminated_export_leaves_no_copy_of_the_weights(study, tmp_path, monkeypatch):
    def terminate(*_):
        assert (
            list(tmp_path.glob("exports/.*/model/*.safetensors")) and signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        )
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("rasteer_core.analyses.steer.export._model_card", terminate)
    with pytest.raises(SystemExit, match="143"):
        study.export(plan_for(study), tmp_path / "exports" / "new")
    assert not list((tmp_path / "exports").iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_model_s_name_stays_text_in_its_card(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "`<img src=x>[a](b)\n# c")
    card = (Study(folder).export(Plan(str(folder)), tmp_path / "out") / "README.md").read_text()
    assert "\n# \\`\\<img src=x\\>\\[a\\](b) \\# c, steered\n" in card
    assert str(tmp_path) not in card


def restored(tiny, tmp_path, dtype=torch.bfloat16):
    """A Qwen2 folder as the hub has them: version 4's config, half precision, and a chat template."""
    folder = shutil.copytree(tiny("qwen2"), tmp_path / "source")
    config = json.loads((folder / "config.json").read_text())
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    (folder / "config.json").write_text(json.dumps(config, indent=3))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    path = folder / "model.safetensors"
    save_file({name: value.to(dtype) for name, value in load_file(path).items()}, path, {"format": "pt"})
    return folder


def test_only_the_scaled_rows_differ(tiny, tmp_path):
    folder = restored(tiny, tmp_path)
    out = Study(folder).export(Plan(str(folder), {"L0H1": 2.0, "L2N40": 0.5}), tmp_path / "out")
    for file in folder.iterdir():
        assert file.suffix == ".safetensors" or (out / file.name).read_bytes() == file.read_bytes()
    expected = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    expected["model.layers.0.self_attn.o_proj.weight"][:, 8:16] *= 2
    expected["model.layers.2.mlp.down_proj.weight"][:, 40] *= 0.5
    torch.testing.assert_close(load_file(out / "model.safetensors"), expected, rtol=0, atol=0)
    assert "| L0H1 | 2 |" in (out / "README.md").read_text()


def test_a_scale_that_overflows_the_stored_dtype_is_refused(tiny, tmp_path):
    path = restored(tiny, tmp_path, torch.float16) / "model.safetensors"
    save_file({name: value * 10_000 for name, value in load_file(path).items()}, path)
    with pytest.raises(RasteerError, match="L0H1 × 100 overflows"):
        Study(path.parent).export(Plan(str(path.parent), {"L0H1": 100}), tmp_path / "out")


@pytest.mark.parametrize("form", ["shards", "pickle", "no prefix"])
@pytest.mark.slow
def test_weights_in_any_stored_form_are_exported(tiny, tmp_path, form):
    reference, folder = Reference(tiny()), shutil.copytree(tiny(), tmp_path / "source")
    (folder / "model.safetensors").unlink()
    if form == "shards":
        reference.model.save_pretrained(folder, max_shard_size="50KB")
    elif form == "pickle":
        torch.save(reference.model.state_dict(), folder / "pytorch_model.bin")
    else:
        save_file(reference.model.transformer.state_dict(), folder / "model.safetensors", {"format": "pt"})
    study, tokens = Study(folder), reference.encode(PROMPT)
    exported = Reference(study.export(plan_for(study), tmp_path / "out"))
    for logits in (exported.logits(tokens), next_logits(setup_of(study).runner, tuple(tokens), SCALES)):
        np.testing.assert_allclose(logits, reference.logits(tokens, SCALES), atol=2e-4)


@pytest.mark.slow
def test_no_file_holds_a_path_and_the_plan_still_fits_its_model(tiny, tmp_path, task_file):
    folder = restored(tiny, tmp_path)
    edit_json(folder / "config.json", _name_or_path=str(tmp_path / "checkpoint-500"))
    edit_json(
        folder / "tokenizer_config.json", name_or_path=str(folder), special_tokens_map_file=r"C:\Users\me\map.json"
    )
    study = Study(folder, task_file)
    plan = study.scan().rank().top(2)
    out = study.export(plan, tmp_path / "out")
    for file in out.iterdir():
        assert not any(part in file.read_bytes() for part in (str(tmp_path.parent).encode(), b"Users")), file.name
    assert json.loads((out / "config.json").read_text())["rope_theta"] == 1e6
    assert setup_of(study).intervention_of(Plan.load(out / "rasteer-plan.json")).scales == plan.changes
