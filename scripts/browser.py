"""Start the real server and drive it in Chromium. The tests, benchmarks and screenshots share this."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
RASTEER = (sys.executable, "-m", "rasteer_core", "--no-browser", "--port")
_THUMB = 16
_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Without the last two, Chromium draws on a GPU that it simulates.
_QUIET += ["--disable-gpu", "--disable-software-rasterizer", "--disable-gpu-rasterization"]
# A selector that keeps a match unless it is in a stale block. In CSS, Playwright would test every element at each poll.
_NOT_STALE = """{ queryAll(match) {
    for (let node = match; node; node = node.parentNode ?? node.host) if (node.dataset?.stale === 'true') return [];
    return [match] } }"""


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    log: Path


def find_chromium() -> str | None:
    """The headless shell comes first, since it opens a page for less than half of the work."""
    names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, [os.environ.get("RASTEER_BROWSER", ""), *names])), None)


@contextmanager
def serving(
    *flags: str, command: Sequence[str] = RASTEER, environment: Mapping[str, str] | None = None, folder: Path = ROOT
) -> Iterator[Server]:
    """`command` ends in the flag that takes the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        whole = [*command, str(port), *flags]
        process = subprocess.Popen(whole, cwd=folder, env={**os.environ, **(environment or {})}, stdout=log, stderr=log)
        try:
            server = Server(f"http://127.0.0.1:{port}", process.pid, Path(log.name))
            _wait_until_up(server, process)
            yield server
        finally:
            process.kill()
            process.wait()


def _wait_until_up(server: Server, process: subprocess.Popen[bytes]) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"{server.url}/_stcore/health", timeout=5):
            return
        time.sleep(0.2)
    raise RuntimeError(f"The server did not start:\n{server.log.read_text()}")


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    if (path := find_chromium()) is None:
        raise SystemExit("Chromium was not found. Install it, or name a browser in RASTEER_BROWSER.")
    expect.set_options(timeout=120_000)
    with sync_playwright() as driver:
        driver.selectors.register("not-stale", _NOT_STALE)
        with driver.chromium.launch(executable_path=path, args=[*_QUIET, *flags]) as browser:
            yield browser


def settle(page: Page) -> None:
    """Wait until the page has run, and no job or figure in front is still on its way.

    A page behind a dialog keeps its progress bars until the dialog is closed.
    """
    in_front = ":is([role=dialog], body:not(:has([role=dialog])))"
    busy = f"{in_front} :is([data-testid=stProgress], [data-testid=stSkeleton]), [data-test-script-state=running]"
    expect(page.locator(".lead, [data-testid=stAlert]").first).to_be_visible()
    for _ in range(3):
        expect(page.locator(busy)).to_have_count(0, timeout=600_000)
        page.wait_for_timeout(400)


def current(found: Locator) -> Locator:
    """The match that the newest run drew.

    Streamlit keeps an older run's copy until the new run ends, and Playwright fails at once on two matches.
    """
    return found.locator("not-stale=").first


def slider(page: Page, name: str) -> Locator:
    return page.get_by_role("slider", name=name, exact=True)


def margin(page: Page) -> Locator:
    return page.get_by_role("status", name="Margin")


def drag(page: Page, name: str, share: float, release: bool = True) -> None:
    """Drag one of the board's sliders to a share of its track."""
    expect(track := slider(page, name)).to_be_enabled()
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    assert box
    start = track.evaluate("input => (input.value - input.min) / (input.max - input.min)")
    left = box["x"] + _THUMB / 2
    width = box["width"] - _THUMB
    height = box["y"] + box["height"] / 2
    page.mouse.move(left + start * width, height)
    page.mouse.down()
    page.mouse.move(left + share * width, height, steps=3)
    if release:
        page.mouse.up()


def await_rows(page: Page, count: int = 20) -> None:
    page.wait_for_function(f"Object.keys(window.boardRows?.rows ?? {{}}).length >= {count}", timeout=600_000)
