"""Start the dashboard."""

import os
import socket
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rasteer_core.dashboard.launch import launch
from rasteer_core.dashboard.state.policy import ANSWER_KEY_VARIABLE, MODE_VARIABLE, is_restricted
from rasteer_core.engine.models import lazy
from rasteer_core.engine.store.cache import open_store
from rasteer_core.engine.weights import check_device
from rasteer_core.errors import RasteerError, require_count
from rasteer_core.teaching.warming import warmed_models

DEVICE_VARIABLE = "RASTEER_DEVICE"
OPTIONS = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", help="the address to listen on (default 127.0.0.1); any other implies --classroom")
    parser.add_argument("--port", type=int)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--no-browser", action="store_true")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--classroom", action="store_true", help="offer only warmed models, and cap each visitor")
    mode.add_argument("--unrestricted", action="store_true", help="lift those limits on a non-loopback address")
    parser.add_argument("--answer-key", action="store_true", help="let a classroom download the lesson's answer key")


def app_script() -> Path:
    package = Path(__file__).resolve().parents[2]
    installed = package / "_app" / "app.py"
    return (
        installed if installed.is_file() and not (package.parent / ".streamlit").is_dir() else package.parent / "app.py"
    )


def run(arguments: Namespace) -> None:
    """It starts as `streamlit run app.py` would, so that both read the same settings file."""
    host = arguments.host or "127.0.0.1"
    if arguments.classroom or arguments.unrestricted:
        os.environ[MODE_VARIABLE] = "classroom" if arguments.classroom else "unrestricted"
    if arguments.answer_key:
        os.environ[ANSWER_KEY_VARIABLE] = "1"
    if (device := arguments.device) != "auto":
        check_device(device)
        if device != "cpu":
            lazy.placement.usable_devices(device)
        os.environ[DEVICE_VARIABLE] = device
    restricted = is_restricted(host)
    if restricted and not warmed_models(open_store()):
        raise RasteerError(
            "A classroom, or any address but loopback, offers only warmed models, and there are none. "
            "Run `rasteer warm openai-community/gpt2` first."
        )
    _check_address(host, arguments.port or 0)
    flags = [f"--server.address={host}"]
    flags += [f"--server.port={arguments.port}"] if arguments.port is not None else []
    flags += ["--server.headless=true"] if arguments.no_browser else []
    if restricted:
        flags += ["--server.maxUploadSize=1", "--server.maxWidgetStateSize=1"]
    elif not arguments.unrestricted and "STREAMLIT_SERVER_ALLOWED_HOSTS" not in os.environ:
        # Otherwise a web page could reach this server by pointing its own name at loopback. A proxy passes on its
        # public name, and is always used with --classroom or --unrestricted.
        flags += [f"--server.allowedHosts={name}" for name in dict.fromkeys([host, "localhost", "127.0.0.1", "::1"])]
    launch(app_script(), flags)


def _check_address(host: str, port: int) -> None:
    require_count("The port", port, 0, 65535)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, UnicodeError, TypeError) as error:
        raise RasteerError(f"Cannot listen on {host}:{port} ({error}). Choose another --host or --port.") from error
