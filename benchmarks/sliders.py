"""In a real browser: from a new prompt to a live board, from a drag to its frame, and from a release to the page."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable

import numpy as np
import torch
from playwright.sync_api import Page, expect
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.measuring import empty_cache, header, measure, require, row
from rasteer_core import Study
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.tasks.parentheses import paper_template
from scripts.browser import await_rows, chromium, drag, serving, settle, slider

MOVES = 7
# Both times are taken inside the page. They end when the frame after the server's answer is painted.
_STOPWATCH = """() => { window.waited = new Promise(resolve => {
    const text = () => window.boardAnswered ?? document.querySelector('.lead')?.textContent, before = text();
    document.addEventListener('pointerup', released => {
        const look = () => text() && text() !== before
            ? requestAnimationFrame(() => resolve((performance.now() - released.timeStamp) / 1000))
            : requestAnimationFrame(look);
        look();
    }, {once: true, capture: true});
}) }"""
_DRAG = """input => { const start = performance.now();
    for (let k = 60; k >= 0; k--) { input.value = k; input.oninput(); input.getBoundingClientRect() }
    return (performance.now() - start) / 61000 }"""


def waits(
    page: Page, top_ks: Iterable[int], *, idle: bool, move: Callable[[Page, str, float], None] = drag
) -> list[float]:
    found = []
    for k in top_ks:
        settle(page) if idle else page.wait_for_timeout(1500)
        page.evaluate(_STOPWATCH)
        move(page, "Top-k", k / 60)
        found.append(page.evaluate("() => window.waited"))
    return found


def click_plain_slider(page: Page, _: str, share: float) -> None:
    box = page.get_by_test_id("stSlider").bounding_box()
    thumb = page.get_by_test_id("stSliderThumbValue").locator("..")
    thumb.hover()
    page.mouse.down()
    own = thumb.bounding_box()
    assert box and own
    page.mouse.move(box["x"] + share * box["width"], own["y"], steps=3)
    page.mouse.up()


def new_prompt(page: Page, number: int) -> tuple[float, float]:
    """Seconds until the current scale's row is in the browser, and until every row is."""
    settle(page)
    before = page.evaluate("window.boardRows.grid")
    page.get_by_role("textbox", name="Prompt", exact=True).fill(paper_template(3, number))
    start = time.perf_counter()
    page.keyboard.press("Control+Enter")
    page.wait_for_function("before => boardRows.grid !== before && boardRows.rows['1.5000']", arg=before)
    live = time.perf_counter() - start
    await_rows(page)
    return live, time.perf_counter() - start


def bare_forward() -> float:
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL).to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = AutoTokenizer.from_pretrained(DEFAULT_MODEL)(f"<|endoftext|>{paper_template(3, 527)}", return_tensors="pt")
    with torch.no_grad():
        runs = [
            measure(lambda: int(model(tokens.input_ids.to(model.device), logits_to_keep=1).logits.argmax()))
            for _ in range(MOVES)
        ]
    return statistics.median(run.seconds for run in runs)


def run() -> None:
    Study().scan()
    forward = bare_forward()
    moves = range(5, 5 + 6 * MOVES, 6)
    empty = (
        sys.executable,
        "-m",
        "streamlit",
        "run",
        "benchmarks/empty_app.py",
        "--server.headless=true",
        "--server.port",
    )
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        with serving(command=empty) as server:
            page.goto(server.url)
            rerun = statistics.median(waits(page, moves, idle=True, move=click_plain_slider))
        with serving() as server:
            page.goto(f"{server.url}/steer")
            await_rows(page)
            live, whole = np.median([new_prompt(page, number) for number in (311, 642, 873)], 0)
            frame = page.evaluate(_DRAG, slider(page, "Top-k").element_handle())
            idle = statistics.median(waits(page, moves, idle=True))
            other = browser.new_page()
            other.goto(f"{server.url}/experiments?quick=0")
            other.get_by_role("button", name="Run", exact=True).click()
            expect(other.get_by_test_id("stProgress")).to_be_visible()
            busy = waits(page, [k - 2 for k in moves], idle=False)
            require(other.get_by_test_id("stProgress").count() > 0, "the sweep ended before the last move")
    header("The steering board", "Ours", "Baseline", "Result")
    for title, seconds, count in (("a live board", live, 60), ("the whole grid", whole, 1200)):
        singly = f"{count * forward:.1f} s for {count:,} forwards"
        row(
            f"From a new prompt to {title} (median of 3)",
            f"{seconds:.1f} s",
            singly,
            f"{seconds / count / forward:.2f}× the time",
        )
    row("One step of a drag", f"{1000 * frame:.1f} ms", f"{forward:.2f} s forward", f"{frame / forward:.3f}× the time")
    baseline = f"{forward:.2f} s forward + {rerun:.2f} s empty rerun"
    row(
        f"From a release to the server's answer (median of {MOVES})",
        f"{idle:.2f} s",
        baseline,
        f"{idle / (forward + rerun):.1f}× the time",
    )
    row(
        "The same while a sweep runs",
        f"{statistics.median(busy):.2f} s",
        "",
        f"slowest {max(busy):.2f} s",
    )


if __name__ == "__main__":
    with empty_cache():
        run()
