"""What defines an experiment: its question, the tasks that it suits, its cost, its run and its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.scan.pace import prompt_pace, scan_pace
from rasteer_core.analyses.scan.scan import can_be_scanned, scan
from rasteer_core.analyses.steer.search import Effort
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.trial import Trial, count_of
from rasteer_core.tasks.task import SPLITS, Task

PAPER = "From the paper"
OBJECTIONS = "From the paper's reviews"
EXTENSIONS = "Our extension"
# Rough costs, counted in runs of one prompt of the task.
SCAN = 3000
FIT = 4000
# Of the test split of the task, the other templates and real code, in runs of the first.
EVERY_TEMPLATE = 16
_PATCH_ONE_HEAD = 2


@dataclass(frozen=True)
class Cost:
    curves: float = 0  # over k
    points: float = 0  # at one k, with the scale chosen on dev
    tests: float = 0  # runs over the test split
    prompts: float = 0
    patched_positions: int = 0


@dataclass(frozen=True)
class Need:
    is_met: Callable[[Task], bool]
    # What is said of a task that does not meet it.
    otherwise: str


_EVERY_EXPERIMENTS_NEEDS = (
    Need(lambda task: all(map(task.split, SPLITS)), "It needs train, dev and test rows, and this task lacks some."),
    Need(can_be_scanned, "This task has one answer throughout, so it cannot be scanned."),
)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    name: str
    title: str
    # It can be answered with yes or no.
    question: str
    origin: str
    # For the methods paragraph. `Trial.filled` says what {ranked} and {tuned} stand for.
    procedure: str
    run: Callable[[Trial], Finding]
    # It reads only the finding, whenever that is opened, so one that a release stored gets an answer too.
    answer: Callable[[Finding], Finding]
    cost: Cost
    needs: Sequence[Need] = ()
    takes_plan: bool = False
    in_report: bool = True
    # What its result depends on besides the trial. It goes into the cache key.
    settings: Callable[[Task], dict[str, Any]] = lambda _: {}

    def obstacle(self, task: Task) -> str | None:
        """Why it cannot run on a task, where that is known without running it."""
        unmet = (need for need in (*_EVERY_EXPERIMENTS_NEEDS, *self.needs) if not need.is_met(task))
        return next((need.otherwise for need in unmet), None)


@derived
def estimate_seconds(setup: Setup, cost: Cost, effort: Effort) -> Derivation[float]:
    """The time with nothing cached but the scan, from the pace of a few prompts on this machine."""
    task = setup.task
    task.require_split("dev")
    dev = count_of(task, "dev", effort.dev_limit)
    test = count_of(task, "test", effort.test_limit)
    points = cost.points + cost.curves * (len(effort.top_ks) - 1)
    patched = cost.patched_positions * effort.patched_prompts * len(task.subtasks)
    prompts = (
        points * (len(effort.scales) * dev + test)
        + cost.tests * test
        + cost.prompts
        + patched * setup.shape.layers * setup.shape.heads * _PATCH_ONE_HEAD
    )
    scanning = 0.0 if scan(setup).stored() else (yield from scan_pace(setup)).seconds
    return scanning + prompts * (yield from prompt_pace(setup)).seconds
