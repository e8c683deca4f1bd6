"""A class on one real server, on loopback. Each visitor has a prompt of their own, whose board is still filling.

Once all have their page, they move their sliders `--load` times as often as single forwards on one thread
could serve.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

import numpy as np
import psutil
import torch
from websockets.asyncio.client import connect
from websockets.typing import Subprotocol

from benchmarks.measuring import header, measure, require, row
from benchmarks.visitor import Visitor
from rasteer_core import Study
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.explain.board import Point
from rasteer_core.engine.judging import judge_at_once
from rasteer_core.engine.models.edits import Intervening
from rasteer_core.engine.models.packing import pad_rows
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import paper_template
from rasteer_core.teaching.warming import visitors_held, warm
from rasteer_core.text.labels import size_label
from scripts.browser import Server, serving

_CHECKED = 200


@dataclass(frozen=True)
class Move:
    prompt: str
    top_k: int
    scale: float
    # A move that a later one replaced waits until that one's answer.
    seconds: float
    shown: Point | None


async def attend(server: Server, number: int, pause: float, seconds: float, seated: asyncio.Barrier) -> list[Move]:
    chance = random.Random(number)
    prompt = paper_template(1 + number % 4, 100 + 7 * number)
    sent = []
    await asyncio.sleep(chance.uniform(0, pause))
    address = f"{server.url.replace('http', 'ws')}/_stcore/stream"
    async with connect(address, subprotocols=[Subprotocol("streamlit")], max_size=None, proxy=None) as socket:
        visitor = Visitor(socket, urlencode({"prompt": prompt}))
        listening = [asyncio.create_task(each) for each in (visitor.listen(), visitor.poll())]
        await visitor.send()
        await _until(lambda: bool(visitor.views))
        await seated.wait()
        top_k = 0
        scale = 1.5
        due = time.monotonic() - chance.uniform(0, 0.6) * pause
        until = time.monotonic() + seconds
        # Moves keep to their own schedule, so a slow server does not lighten its own load.
        while (due := due + chance.uniform(0.6, 1.4) * pause) < until:
            await asyncio.sleep(due - time.monotonic())
            if top_k and chance.random() < 0.5:
                scale = round(chance.uniform(1.1, 2), 1)
            else:
                top_k = chance.randint(1, 60)
            sent.append((due, top_k, scale))
            await visitor.send({"id": len(sent), "k": top_k, "scale": scale, "hand": {}})
        await _until(lambda: visitor.views[-1][1]["lastMove"] == len(sent))
        for task in listening:
            task.cancel()
    require(not visitor.errors, f"a visitor saw {visitor.errors[:1]}")
    moves = []
    for place, (due, top_k, scale) in enumerate(sent, 1):
        when, view = next(each for each in visitor.views if each[1]["lastMove"] >= place)
        moves.append(
            Move(prompt, top_k, scale, when - due, Point(*view["current"]) if view["lastMove"] == place else None)
        )
    return moves


async def _until(holds: Callable[[], bool]) -> None:
    async with asyncio.timeout(120):
        while not holds():
            await asyncio.sleep(0.1)


async def lecture(server: Server, visitors: int, pause: float, seconds: float) -> tuple[list[Move], list[int]]:
    seated = asyncio.Barrier(visitors)
    process = psutil.Process(server.pid)
    room = asyncio.gather(*(attend(server, number, pause, seconds, seated) for number in range(visitors)))
    memory = [process.memory_info().rss]
    while not room.done():
        await asyncio.wait([room], timeout=seconds / 10)
        memory.append(process.memory_info().rss)
    return [move for moves in room.result() for move in moves], memory


def check_alone(study: Study, moves: list[Move]) -> None:
    setup = setup_of(study)
    ranking = study.scan().rank()
    for move in moves:
        plan = Intervention(ranking.top(move.top_k, move.scale).changes)
        margin = judge_at_once(setup.runner, encode_ask(setup, Ask(move.prompt)).row, plan).deciding.margin
        require(move.shown is not None and abs(margin - move.shown.margin) < 1e-3, f"{move} differs from {margin}")


def single_forward(study: Study, threads: int) -> float:
    setup = setup_of(study)
    usual = torch.get_num_threads()
    tokens = encode_ask(setup, Ask(paper_template(3, 527))).row.prompt
    batch = pad_rows([tokens])
    edit = Intervening(setup.runner.model, batch, [Intervention(study.scan().rank().top(5).changes)])
    forward = partial(setup.runner.model.forward, batch, edit)
    SCHEDULER.run(lambda: torch.set_num_threads(threads))
    seconds = statistics.median(measure(lambda: setup.runner.call(forward)).seconds for _ in range(15))
    SCHEDULER.run(lambda: torch.set_num_threads(usual))
    return seconds


def run(visitors: int, minutes: float, load: float) -> None:
    study = Study()
    warm(setup_of(study))
    forward = single_forward(study, 1)
    threaded = single_forward(study, torch.get_num_threads())
    pause = visitors * forward / load
    with serving("--classroom") as server:
        moves, memory = asyncio.run(lecture(server, visitors, pause, 60 * minutes))
        require("Traceback" not in server.log.read_text(), server.log.read_text())
    answered = [move for move in moves if move.shown]
    rate = len(answered) / (60 * minutes)
    median, slow = np.percentile([move.seconds for move in moves], [50, 95])
    header(f"{visitors} visitors, each moving every {pause:.1f} s for {minutes:g} min", "Ours", "Baseline", "Result")
    for threads, seconds in (("one thread", forward), ("all threads", threaded)):
        baseline = f"{1 / seconds:.1f} by single forwards on {threads}"
        row("Moves answered a second", f"{rate:.1f}", baseline, f"{rate * seconds:.1f}× as many")
    last = max({move.prompt: move.seconds for move in moves}.values())
    for title, seconds in (
        ("Median wait", median),
        ("95th percentile", slow),
        ("Longest wait after a last move", last),
    ):
        row(title, f"{seconds:.2f} s", f"{forward:.2f} s forward on one thread", f"{seconds / forward:.1f} forwards")
    row("Moves that a later one replaced", f"{len(moves) - len(answered):,} of {len(moves):,}", "", "")
    row("Server memory at the end", size_label(memory[-1]), f"{size_label(memory[0])} idle", "")
    row("Visitors that `rasteer warm` expects to hold", str(visitors_held(setup_of(study))), "", "")
    check_alone(study, sample := random.Random(0).sample(answered, min(len(answered), _CHECKED)))
    print(f"\nNo visitor saw an error, and {len(sample)} answers drawn at random equal those computed alone.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=30)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--load", type=float, default=2.1)
    run(**vars(parser.parse_args()))
