"""Writing loses nothing: not an input, a link, a pipe, a file's mode or a user's own files in a report's folder."""

import os
import stat

import pytest

from rasteer_core.errors import RasteerError
from rasteer_core.experiments import report
from rasteer_core.text.saving import refuse_inputs, write_file


def test_a_link_is_followed_and_the_mode_is_kept(tmp_path):
    (tmp_path / "link").symlink_to(real := tmp_path / "real")
    write_file(tmp_path / "link", b"first")
    real.chmod(0o600)
    write_file(tmp_path / "link", b"second")
    assert (tmp_path / "link").is_symlink() and real.read_bytes() == b"second"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"data")
        assert reader.read() == b"data" and pipe.is_fifo()


def test_an_open_stream_is_written_into(tmp_path):
    with (tmp_path / "out").open("w+b") as stream:
        write_file(f"/dev/fd/{stream.fileno()}", b"data")
        assert stream.read() == b"data"


def test_a_read_only_file_is_respected(tmp_path):
    write_file(file := tmp_path / "kept", b"mine")
    file.chmod(0o444)
    with pytest.raises(RasteerError, match="kept is read-only"):
        write_file(file, b"other")
    assert file.read_bytes() == b"mine"


def test_an_input_is_known_under_any_name(tmp_path):
    write_file(task := tmp_path / "mine.csv", b"x")
    (tmp_path / "soft").symlink_to(task)
    (tmp_path / "hard").hardlink_to(task)
    for output, source in (("mine.csv", task), ("soft", task), ("hard", task), ("mine.csv", tmp_path)):
        with pytest.raises(RasteerError, match="would destroy an input"):
            refuse_inputs(tmp_path / output, ["parentheses", source])
    refuse_inputs(tmp_path / "new.csv", [task, tmp_path])


@pytest.mark.slow
def test_a_report_replaces_only_its_own_files(study, small_grids, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "REPORTED", ["metrics"])
    (folder := tmp_path / "out").mkdir()
    (mine := folder / "metrics.csv").write_text("my,own\n1,2\n")
    with pytest.raises(RasteerError, match="no earlier report"):
        study.report(folder, quick=True)
    mine.rename(tmp_path / "moved")
    assert study.report(folder, quick=True) == study.report(folder, quick=True)
    assert mine.read_text().startswith("\ufeffseries")
    (tmp_path / "moved").rename(mine)
    with pytest.raises(RasteerError, match=r"metrics\.csv is not from a report"):
        study.report(folder, quick=True)
    assert mine.read_text() == "my,own\n1,2\n"
