import gzip
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.release import surface

FIRST = "f7c66a1"
SECOND = "dddee43"
THIRD = "8de2dd9"


@pytest.fixture(params=[FIRST, SECOND, THIRD])
def release(request):
    """The folder of what one release offered and stored."""
    return Path(__file__).with_name(request.param)


def only(name):
    """For a test of what one release alone did."""
    return pytest.mark.parametrize("release", [name], indirect=True)


@pytest.fixture
def seen(release):
    """What the release gave."""
    return json.loads(gzip.decompress((release / "seen.json.gz").read_bytes()))


@pytest.fixture(autouse=True)
def offline(release, tmp_path, monkeypatch):
    """The user's files, with no weights and no network."""
    monkeypatch.chdir(shutil.copytree(release / "inputs", tmp_path / "inputs"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def weights(release, tmp_path):
    shutil.unpack_archive(release / "model.zip", tmp_path / "model")
    surface.install_model(tmp_path / "model", tmp_path / "hub")


@pytest.fixture(params=["cache", "bundle"])
def stored(release, request, cache_folder):
    if request.param == "cache":
        shutil.unpack_archive(release / "cache.zip", cache_folder)
    else:
        surface.output_of(f"cache import {release / 'bundle.zip'}")
