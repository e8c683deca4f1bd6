"""The read-out: in every use of a plan, against a plain model whose unembedding was edited; and its fit."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.fit.cost import dev_cost
from rasteer_core.analyses.fit.passes.outputs import Outputs
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.engine.forward import read_logits
from rasteer_core.intervention import UNSTEERED, steers
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, small_task, write_adapter

READOUT = {")))": np.linspace(-1, 1, 32).tolist(), "))": np.cos(np.arange(32)).tolist()}


@pytest.fixture(autouse=True)
def little_text(monkeypatch):
    monkeypatch.setattr("rasteer_core.analyses.fit.cost._DEV_WINDOWS", 2)
    monkeypatch.setattr("rasteer_core.analyses.fit.choosing._TRAIN_WINDOWS", 6)


def plan_of(study, scales=SCALES):
    return Plan(setup_of(study).name, scales, readout=READOUT)


def edited(folder):
    """The plain model, with the vectors added to an unembedding of its own."""
    reference = Reference(folder)
    head = reference.model.get_output_embeddings()
    weight = head.weight.detach().clone()
    weight[reference.tokenizer.convert_tokens_to_ids(list(READOUT))] += torch.tensor(list(READOUT.values()))
    head.weight = torch.nn.Parameter(weight, requires_grad=False)
    return reference


def test_only_a_plan_with_a_readout_is_format_3():
    plan = Plan("m", {"L0H0": 2}, biases={")": 1}, readout=READOUT)
    fields = json.loads(plan.to_json())
    assert fields["format"] == 3 and fields["readout"] == READOUT and len(plan.to_json().splitlines()) < 20
    assert Plan.from_json(plan.to_json()) == plan != Plan("m", {"L0H0": 2}, biases={")": 1})
    assert json.loads(Plan("m", readout={")": np.zeros(3)}).to_json()) == {"format": 1, "model": "m", "scales": {}}


@pytest.mark.parametrize(
    ("version", "readout", "message"),
    [
        (2, {")": [1]}, "format 2 cannot"),
        (3, [1], "a dict"),
        (3, {"": [1]}, "one token"),
        *((3, {")": row}, "list of numbers") for row in (1, [], "12", [[1]], [True], [float("nan")], [1e9])),
    ],
)
def test_bad_readouts(version, readout, message):
    with pytest.raises(RasteerError, match=message):
        Plan.from_json(json.dumps({"format": version, "model": "m", "scales": {}, "readout": readout}))


def test_vectors_of_another_width_are_refused_in_every_use(study, tiny, tmp_path):
    plan = Plan(setup_of(study).name, readout={")": [1.0, 2.0]})
    uses = (
        lambda: study.evaluate(plan),
        lambda: study.export(plan, tmp_path / "out"),
        lambda: plan.applied_to(Reference(tiny()).model).__enter__(),
    )
    for use in uses:
        with pytest.raises(RasteerError, match="has 2 numbers, and this model's residual stream has 32"):
            use()


def test_a_key_tells_readouts_apart_without_holding_their_numbers():
    whole = UNSTEERED.with_readout(READOUT)
    assert whole.settings != UNSTEERED.with_readout(READOUT, 0.999).settings and steers(whole.settings)
    assert list(whole.settings["readout"]) == list(READOUT) and len(json.dumps(whole.settings)) < 100
    assert not UNSTEERED.with_readout(READOUT, 0) and UNSTEERED.settings == {"scales": {}}


def test_forwards_and_a_users_model_equal_an_edited_unembedding(tiny, family):
    study = Study(tiny(family), small_task(), device="cpu")
    reference = Reference(tiny(family))
    tokens = reference.encode(PROMPT)
    expected = [reference.logits(tokens), edited(tiny(family)).logits(tokens, SCALES)]
    requests = [(tuple(tokens), plan) for plan in (UNSTEERED, plan_of(study).intervention)]
    runner = setup_of(study).runner
    np.testing.assert_allclose(read_logits(runner, requests, lambda _, all: all), torch.stack(expected), atol=1e-3)
    token = reference.tokenizer.convert_tokens_to_ids(")))")
    few = read_logits(runner, requests, lambda _, logits: logits[token], wanted_logits=(token,))
    np.testing.assert_allclose(few, torch.stack(expected)[:, token], atol=1e-3)
    with plan_of(study).applied_to(reference.model) as model:
        torch.testing.assert_close(model(torch.tensor([tokens])).logits[0, -1], expected[1], atol=1e-4, rtol=0)
    torch.testing.assert_close(reference.logits(tokens), expected[0])


def check_export(folder, out, reference):
    study = Study(folder, device="cpu")
    study.export(plan_of(study, {}), out)
    tokens = reference.encode(PROMPT + ")))")
    exported, report = AutoModelForCausalLM.from_pretrained(out, attn_implementation="eager", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert not exported.config.tie_word_embeddings and not exported.config.get_text_config().tie_word_embeddings
    assert exported.get_input_embeddings().weight.equal(reference.model.get_input_embeddings().weight)
    torch.testing.assert_close(
        exported(torch.tensor([tokens])).logits[0, -1], reference.logits(tokens), atol=1e-3, rtol=0
    )
    assert Plan.load(out / "rasteer-plan.json").readout == plan_of(study).readout


@pytest.mark.every_family
def test_an_export_unties_the_head_and_leaves_the_embedding_alone(tiny, family, tmp_path):
    check_export(tiny(family), tmp_path / "out", edited(tiny(family)))


@pytest.mark.parametrize("form", ["shards", "no prefix", "head alone"])
def test_a_readout_is_exported_from_any_stored_form(tiny, tmp_path, form):
    model = Reference(tiny()).model
    folder = shutil.copytree(tiny(), tmp_path / "source")
    (folder / "model.safetensors").unlink()
    if form == "shards":
        model.save_pretrained(folder, max_shard_size="50KB")
    else:
        tensors = (model.transformer if form == "no prefix" else model).state_dict()
        tensors.pop("transformer.wte.weight", None)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    check_export(folder, tmp_path / "out", edited(tiny()))


@pytest.mark.slow
def test_a_readout_is_exported_with_an_adapter(tiny, tmp_path):
    write_adapter(tmp_path / "adapter", tiny())
    study = Study(tmp_path / "adapter")
    merged = study.export(Plan(setup_of(study).name), tmp_path / "merged")
    check_export(tmp_path / "adapter", tmp_path / "out", edited(merged))


@pytest.mark.parametrize("name", ["gpt2", "gemma2"])
@pytest.mark.slow
def test_what_the_fit_found_by_arithmetic_is_what_forwards_give(tiny, name):
    study = Study(tiny(name), small_task(), device="cpu")
    setup = setup_of(study)
    found = study.fit(learn="readout", max_cost=1)
    assert list(found.plan.readout) == [")", "))", ")))", "))))"] and not (found.scales or found.biases)
    assert found.accuracy == outcomes(setup, found.intervention, "dev").compute().accuracy
    assert np.mean(list(found.accuracy.values())) > outcomes(setup, UNSTEERED, "dev").compute().mean + 0.3
    assert found.cost == pytest.approx(dev_cost(setup, found.intervention), abs=1e-3)
    assert found.trials["chosen"].sum() == 1 and found.plot().data and "rows for 4 tokens" in found.sentence
    assert f"on {len(setup.encoded.split('train'))} training prompts" in found.procedure()


@pytest.mark.slow
def test_the_fit_keeps_to_its_limit(study):
    found = study.fit(learn="readout", max_cost=0.002)
    assert max(found.cost.values()) <= 0.0016 < found.trials["dev_cost"].max() and found.held_back


def test_many_answers_are_refused(tiny):
    rows = [{"prompt": f"say {number}", "answer": f" {number}"} for number in range(60)]
    with pytest.raises(RasteerError, match="more than 32 answers"):
        Study(tiny(), rows).fit(learn="readout")


@pytest.mark.slow
def test_the_fit_holds_a_sample_however_many_rows_there_are(tiny, monkeypatch):
    sizes = []
    on_prompts = Outputs.on_prompts
    monkeypatch.setattr(Outputs, "on_prompts", lambda self, rows: sizes.append(len(rows)) or on_prompts(self, rows))
    rows = [{"prompt": f"{number}", "answer": "ab"[number % 2], "subtask": "all"} for number in range(2000)]
    found = Study(tiny(), rows).fit(learn="readout", max_cost=1)
    assert sizes == [200, 600] and found.accuracy["all"] > 0.6


@pytest.mark.slow
def test_every_analysis_under_a_readout_is_that_of_the_exported_model(study, tmp_path):
    plan = plan_of(study, {})
    baked = Study(study.export(plan, tmp_path / "out"), small_task(), device="cpu")
    measures = {
        "explain": lambda study, plan: [study.explain(PROMPT, plan).parts["value"].sum()],
        "sensitivity": lambda study, plan: study.explain(PROMPT, plan).sensitivity["value"],
        "inspect": lambda study, plan: study.inspect("L1H1", PROMPT, plan=plan).margins["margin"],
        "evaluate": lambda study, plan: study.evaluate(plan).steered.margin,
        "perplexity": lambda study, plan: np.log(
            study.perplexity(plan or Plan(setup_of(study).name), passages=1)["after"]
        ),
        "mechanism": lambda study, plan: study.mechanism(plan=plan).table["separation"],
        "trace": lambda study, plan: study.trace(PROMPT, plan=plan).table["score"][:5],
    }
    for name, measure in measures.items():
        np.testing.assert_allclose(measure(study, plan), measure(baked, None), atol=2e-3, err_msg=name)
    prompt = study.evaluate(plan).prompts.query("said_before != said_after")["prompt"].iloc[0]
    found = study.generate(prompt, plan, max_new_tokens=6)
    assert found.pieces == baked.generate(prompt, max_new_tokens=6).pieces != found.unsteered_pieces
    assert "unembedding rows of 2 tokens" in found.methods


@pytest.mark.slow
def test_the_command_saves_a_readout_and_gives_accuracy_among_the_candidates(rasteer, tiny, task_file, tmp_path):
    found = rasteer("fit", tiny(), "--task", task_file, "--learn", "readout", "--save", tmp_path / "plan.json")
    plan = Plan.load(tmp_path / "plan.json")
    assert found["readout"] == list(plan.readout) != []
    study = Study(tiny(), task_file)
    among = study.evaluate(plan).among_candidates | {"token_biases": study.token_biases().among_candidates["after"]}
    assert found["among_candidates"] == among and among["before"] != found["before"]
