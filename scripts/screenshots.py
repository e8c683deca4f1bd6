"""Photograph the running dashboard: the docs' pictures, or with --all every page in both themes and sizes."""

import argparse
import io
from itertools import product
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode

from PIL import Image
from playwright.sync_api import Browser

from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from scripts.browser import ROOT, await_rows, chromium, serving, settle, slider

VIEWS = {
    "explain": "?",
    "components": "components?",
    "mechanism": "mechanism?",
    "circuit": "circuit?",
    "graph": "circuit?task=counting&between=heads",
    "steer": "steer?k=5",
    "readout": "steer?readout=1",
    "experiments": "experiments?",
    "learn": "learn?",
}
SIZES = ((1280, 720), (1024, 768), (390, 844))
Theme = Literal["light", "dark"]
THEMES: tuple[Theme, ...] = ("light", "dark")


def photograph(browser: Browser, url: str, path: Path, size: tuple[int, int], theme: Theme = "light") -> None:
    with browser.new_page(viewport={"width": size[0], "height": size[1]}, color_scheme=theme) as page:
        page.goto(url)
        settle(page)
        page.screenshot(path=path)


def film_a_drag(browser: Browser, url: str, path: Path) -> None:
    with browser.new_page(viewport={"width": 1280, "height": 768}) as page:
        page.goto(url)
        await_rows(page)
        settle(page)
        frames = []
        for k in (0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 5, 5, 7, 10, 14, 20, 28, 40, 50, 60, 60, 60):
            # Never let go, so that every frame is drawn with no word from the server.
            slider(page, "Top-k").evaluate("(input, k) => { input.value = k; input.oninput() }", k)
            frames.append(Image.open(io.BytesIO(page.locator(".board").screenshot())))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=280, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", metavar="DIR", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    model = urlencode({"model": arguments.model})
    with serving() as server, chromium() as running:
        if arguments.all is None:
            photograph(running, f"{server.url}/?{model}", ROOT / "docs" / "explain.png", (1366, 900))
            photograph(running, f"{server.url}/mechanism?{model}", ROOT / "docs" / "mechanism.png", (1366, 780))
            film_a_drag(running, f"{server.url}/steer?{model}", ROOT / "docs" / "steer.gif")
        for name, shape, scheme in product(VIEWS if arguments.all else (), SIZES, THEMES):
            target = arguments.all / f"{name}-{shape[0]}-{scheme}.png"
            photograph(running, f"{server.url}/{VIEWS[name]}&{model}", target, shape, scheme)
