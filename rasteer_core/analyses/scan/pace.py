"""How fast this machine scans and runs the task's prompts, from timing a few."""

from dataclasses import dataclass

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.scan import passes
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.engine.progress import current_progress, stage
from rasteer_core.text.labels import counted

# Timing costs a few seconds, so a scan of fewer prompts × weights than this is just run. GPT-2 Small's is 1.2e11.
_SHORT_SCAN = 2e11
_LONG_SECONDS = 60


@dataclass(frozen=True, eq=False)
class Pace(Result):
    seconds: float


def scan_pace(setup: Setup) -> Query[Pace]:
    """Of a whole scan."""

    def run() -> Pace:
        positions = [position for item in setup.encoded.split("train") for position in item.positions]
        prompts = [position.sequence for position in positions]
        answers = [position.right[0] for position in positions]
        with stage("Timing a first chunk"):
            return Pace(passes.pacing.seconds_to_scan(setup.runner, prompts, answers, setup.encoded.candidates))

    return setup.query("scan pace", {"device": setup.weights.device}, Pace, run, on_disk=False)


def prompt_pace(setup: Setup) -> Query[Pace]:
    """Of one prompt's forward."""

    def run() -> Pace:
        prompts = [item.prompt for item in setup.encoded.split("dev")]
        with stage("Timing a few prompts"):
            return Pace(passes.pacing.seconds_to_run(setup.runner, prompts) / len(prompts))

    return setup.query("pace", {"device": setup.weights.device}, Pace, run, on_disk=False)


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
