"""Downloads, against a small hub of our own on loopback."""

import hashlib
import json
import re
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.engine.models import placement
from rasteer_core.engine.progress import Progress, reporting_to
from rasteer_core.engine.store.bundle import import_bundle
from rasteer_core.engine.store.cache import open_store
from rasteer_core.errors import CancelledError, WeightsNeededError
from rasteer_core.study import setup_of
from rasteer_core.teaching.sharing import export_results
from tests.tiny import edit_json, small_task, write_adapter, write_model

NAME, REVISION = "someone/tiny", "a" * 40


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    def files_in(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()} | {"modeling.py": b"raise SystemExit"}

    # (repository, branch) -> its commit and its files.
    branches = {(NAME, "main"): (REVISION, files_in(tiny()))}
    state = SimpleNamespace(fetched=[], cut=False, requests=0, xet=False, refusal=None)
    state.add = lambda name, branch, commit, folder: branches.update({(name, branch): (commit, files_in(folder))})

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            state.requests += 1
            path = r"(/api/models)?/([^/]+/[^/]+)(?:/(?:resolve|revision)/([^/]+))?/?(.*)"
            api, repository, asked, name = re.fullmatch(path, self.path.split("?")[0]).groups()
            own = {branch: each for (owner, branch), each in branches.items() if owner == repository}
            commit, files = (own | {each[0]: each for each in own.values()}).get(asked or "main", ("", {}))
            status, headers, body = 200, {"X-Repo-Commit": commit}, b"{}"
            if state.refusal:
                status, headers = state.refusal, {}
            elif not own:
                status, headers = 401, {"X-Error-Code": "GatedRepo" if "gated" in self.path else "RepoNotFound"}
            elif not commit:
                status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
            elif api:
                listing = {"id": repository, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
                body = json.dumps(listing).encode()
            else:
                body = files[name]
                headers["ETag"] = hashlib.sha1(body).hexdigest()
                if state.xet and name == "model.safetensors":
                    route = f"http://127.0.0.1:{self.server.server_port}/xet/token"
                    headers |= {"X-Xet-Hash": "c" * 64, "X-Xet-Refresh-Route": route}
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                state.fetched += [] if api else [name]
                self.wfile.write(body[:1000] if state.cut and name == "model.safetensors" else body)

        do_GET = do_HEAD = answer

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def point_at(port):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(url).model_info)

    point_at(server.server_port)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client's pauses between retries
    state.point_at = point_at
    yield state
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_a_download_takes_no_code_and_then_needs_no_network(hub, cache_folder, monkeypatch):
    found = Study(NAME).explain("f(1")
    assert found.provenance["revision"] == REVISION
    assert "model.safetensors" in hub.fetched
    assert "modeling.py" not in hub.fetched
    requests = hub.requests
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "empty"))
    assert Study(NAME).explain("f(1").margin == found.margin
    assert hub.requests == requests


@pytest.mark.slow
def test_shards_are_those_that_the_index_names(hub, tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "sharded")
    names = load_file((folder / "model.safetensors").rename(folder / "part.1.safetensors"))
    (folder / "model-stale.safetensors").write_bytes(b"left over")
    for branch, shard in (("good", "part.1.safetensors"), ("bad", "../elsewhere.safetensors")):
        index = {"metadata": {}, "weight_map": dict.fromkeys(names, shard)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        hub.add(NAME, branch, hashlib.sha1(branch.encode()).hexdigest(), folder)
    assert Study(f"{NAME}@good").explain("f(1").margin == pytest.approx(Study(tiny()).explain("f(1").margin)
    assert "model-stale.safetensors" not in hub.fetched
    with pytest.raises(RasteerError, match="does not list files that it has"):
        Study(f"{NAME}@bad").explain("f(1")


@pytest.mark.slow
def test_an_interrupted_download_says_so_and_can_be_repeated(hub, tiny):
    hub.cut = True
    with pytest.raises(RasteerError, match="broke off"):
        Study(NAME).explain("f(1")
    hub.cut = False
    assert Study(NAME).explain("f(1").margin == pytest.approx(Study(tiny()).explain("f(1").margin)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("someone/gated", "is gated"),
        ("someone/nothing", "not found"),
        (f"{NAME}@step9", "has no revision 'step9'"),
        (f"{NAME}@", "names no revision"),
        ("./no/such/folder", "neither a folder"),
        ("", "neither a folder"),
    ],
)
def test_models_that_cannot_be_had(hub, name, words):
    with pytest.raises(RasteerError, match=words):
        Study(name)


def test_no_network(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub.point_at(closed.getsockname()[1])
        with pytest.raises(RasteerError, match="network is down"):
            Study(NAME)


@pytest.mark.parametrize("is_opened", [False, True], ids=["config", "weights"])
@pytest.mark.parametrize(("status", "words"), [(429, "rate limit"), (503, "server has an error"), (0, "offline mode")])
def test_a_rate_limit_a_servers_error_and_offline_mode_are_each_named(hub, monkeypatch, status, words, is_opened):
    study = Study(NAME) if is_opened else None
    hub.refusal = status
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", not status)
    with pytest.raises(RasteerError, match=words):
        (study or Study(NAME)).explain("f(1")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (transformers.Qwen3_5Config, "linear_attention layers"),
        (transformers.Gemma4Config, "rescales the residual stream"),
        (transformers.GptOssConfig, "mixture of experts"),
        (transformers.RecurrentGemmaConfig, "not a stack of attention heads"),
        # A config that leaves its layers' kinds to transformers shows them only once it is built.
        (lambda: edited(transformers.Qwen3_5TextConfig(), layer_types=None), "it is a stack of attention heads"),
    ],
)
def test_what_the_config_tells_is_refused_before_the_download(hub, tiny, tmp_path, config, words):
    folder = shutil.copytree(tiny(), tmp_path / "published")
    (folder / "config.json").write_text(json.dumps(config().to_dict()))
    hub.add(NAME, "main", REVISION, folder)
    with pytest.raises(RasteerError, match=words):
        Study(NAME, dtype="float32").explain("f(1")
    assert hub.fetched == ["config.json"]


def edited(config, **changes):
    return SimpleNamespace(to_dict=lambda: config.to_dict() | changes)


@pytest.mark.parametrize("short_of", ["memory", "disk"])
def test_a_model_that_cannot_fit_is_refused_before_its_download(hub, monkeypatch, short_of):
    if short_of == "memory":
        monkeypatch.setattr(placement, "free_memory", lambda _: 10**6)
        monkeypatch.setattr("rasteer_core.engine.weights._held_bytes", dict)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**5))
    with pytest.raises(RasteerError, match=rf"needs .* of {short_of}.* free"):
        Study(NAME, dtype="float32").explain("f(1")
    assert hub.fetched == ["config.json"]


@pytest.mark.slow
def test_imported_results_are_browsed_without_weights_or_network(hub, tmp_path, monkeypatch):
    table = Study(NAME, small_task()).scan().rank().table
    export_results(open_store(), NAME, tmp_path / "results.zip", small_task())
    shutil.rmtree(tmp_path / "hub")
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "laptop"))
    import_bundle(open_store(), tmp_path / "results.zip")
    requests, study = hub.requests, Study(NAME, small_task(), device="cpu")
    assert study.scan().rank().table.equals(table)
    with pytest.raises(WeightsNeededError, match="needs the weights"):
        study.explain("f(1")
    assert hub.requests == requests
    assert not setup_of(study).weights.loaded


@pytest.mark.slow
def test_two_revisions_never_mix(hub, tiny, tmp_path, rasteer):
    hub.add(NAME, "step1000", "b" * 40, early := write_model(tmp_path / "early", "gpt2", seed=1))
    for name, folder, commit in ((NAME, tiny(), REVISION), (f"{NAME}@step1000", early, "b" * 40)):
        found = rasteer("explain", name, "--prompt", "f(1")
        assert found["margin"] == pytest.approx(Study(folder).explain("f(1").margin)
        assert (found["provenance"]["model"], found["provenance"]["revision"]) == (name, commit)
    plan = Plan(f"{NAME}@step1000", {"L0H0": 2})
    assert setup_of(Study(f"{NAME}@{'b' * 40}")).intervention_of(plan).scales == plan.changes
    with pytest.raises(RasteerError, match="The plan is for someone/tiny@step1000"):
        Study(NAME).evaluate(plan)
    rasteer("cache", "clear", f"{NAME}@step1000")
    assert {each["model"] for each in rasteer("cache", "info")["models"]} >= {NAME}


@pytest.mark.slow
def test_a_plan_made_on_a_folder_works_on_the_same_weights_from_the_hub(hub, tiny):
    plan = Study(tiny(), small_task(2)).scan().rank().top(3)
    assert setup_of(Study(NAME)).intervention_of(plan).scales == plan.changes


@pytest.mark.slow
def test_an_adapter_from_the_hub_brings_its_base(hub, tiny, tmp_path):
    write_adapter(folder := tmp_path / "adapter", tiny())
    expected = Study(folder).explain("f(1").margin
    edit_json(folder / "adapter_config.json", base_model_name_or_path=NAME)
    hub.add("someone/lora", "main", "d" * 40, folder)
    for name in ("someone/lora", folder):
        assert Study(name).explain("f(1").margin == pytest.approx(expected) != Study(NAME).explain("f(1").margin


@pytest.mark.slow
def test_an_export_has_a_chat_template_that_was_not_downloaded_before(hub, tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "chat")
    (study := Study(NAME)).explain("f(1")
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    hub.add(NAME, "main", REVISION, folder)
    assert (study.export(Plan(NAME), tmp_path / "out") / "chat_template.jinja").read_text() == "{{ messages }}"


def test_a_download_that_the_hub_offers_by_xet_can_be_cancelled_and_has_one_bar(hub, monkeypatch):
    hub.xet = True
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 10_000)
    monkeypatch.setattr("huggingface_hub.file_download.xet_get", lambda **_: pytest.fail("Xet cannot be cancelled"))
    weights, shares = setup_of(Study(NAME)).weights, []
    progress = Progress(wanted=lambda: shares.append(progress.status()[1]) or len(shares) < 6)
    with reporting_to(progress), pytest.raises(CancelledError):
        weights.folder()
    assert shares == sorted(set(shares)) and len(shares) == 6
    assert not weights.at_hand and constants.HF_HUB_DISABLE_XET is False
