"""How long a scan or an experiment will take on this machine."""

from dataclasses import dataclass

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.scan import passes as scan_passes
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.search import Effort
from rasteer_core.engine.progress import current_progress, stage
from rasteer_core.text.labels import counted

# Rough costs, counted in runs of one prompt of the task.
SCAN, FIT, CODE_PROMPT, _PATCH_ONE_HEAD = 3000, 4000, 10, 2
# Timing costs a few seconds, so a scan of fewer prompts × weights than this is just run. GPT-2 Small's is 1.2e11.
_SHORT_SCAN = 2e11
_LONG_SECONDS = 60


@dataclass(frozen=True)
class Cost:
    curves: float = 0  # over k
    points: float = 0  # at one k, with the scale chosen on dev
    tests: float = 0  # runs over the test split
    prompts: float = 0
    patched_positions: int = 0


@dataclass(frozen=True)
class Pace(Result):
    seconds_per_prompt: float


@dataclass(frozen=True)
class ScanPace(Result):
    seconds: float


def scan_notice(setup: Setup) -> str | None:
    """What to say before a scan that is not stored and will take long. It loads the weights, and times them."""
    work = len(setup.task.split("train")) * setup.weights.source.sizes.block_parameters
    if work < _SHORT_SCAN or scan(setup).stored() is not None:
        return None
    seconds = scan_pace(setup).compute().seconds
    if seconds < _LONG_SECONDS:
        return None
    duration = f"{seconds / 3600:.1f} hours" if seconds > 5400 else counted(round(seconds / 60), "minute")
    return f"A whole scan should take about {duration} on this device ({setup.runner.model.device_label})."


def announce_scan(setup: Setup) -> None:
    tell = current_progress().tell
    if tell and (notice := scan_notice(setup)):
        tell(notice)


def scan_pace(setup: Setup) -> Query[ScanPace]:
    def run() -> ScanPace:
        positions = [position for item in setup.encoded.split("train") for position in item.positions]
        prompts = [position.sequence for position in positions]
        answers = [position.right[0] for position in positions]
        with stage("Timing a first chunk"):
            return ScanPace(
                scan_passes.pacing.seconds_to_scan(setup.runner, prompts, answers, setup.encoded.candidates)
            )

    return setup.query("scan pace", {"device": setup.weights.device}, ScanPace, run, on_disk=False)


@derived
def estimate_seconds(setup: Setup, cost: Cost, effort: Effort) -> Derivation[float]:
    """The time with nothing cached but the scan, from the pace of a few prompts on this machine."""
    dev, test = (
        min(len(setup.task.split(split)), len(setup.task.subtasks) * (limit or 10**9))
        for split, limit in (("dev", effort.dev_limit), ("test", effort.test_limit))
    )
    points = cost.points + cost.curves * (len(effort.top_ks) - 1)
    patched = cost.patched_positions * effort.patched_prompts * len(setup.task.subtasks)
    prompts = (
        points * (len(effort.scales) * dev + test)
        + cost.tests * test
        + cost.prompts
        + patched * setup.shape.layers * setup.shape.heads * _PATCH_ONE_HEAD
    )
    scanning = 0.0 if scan(setup).stored() else (yield from scan_pace(setup)).seconds
    return scanning + prompts * (yield from _pace(setup)).seconds_per_prompt


def _pace(setup: Setup) -> Query[Pace]:
    def run() -> Pace:
        prompts = [item.prompt for item in setup.encoded.split("dev")]
        with stage("Timing a few prompts"):
            return Pace(scan_passes.pacing.seconds_to_run(setup.runner, prompts) / len(prompts))

    return setup.query("pace", {"device": setup.weights.device}, Pace, run, on_disk=False)
