"""The pieces of an experiment's answer: yes, no or cannot tell, and then the numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from rasteer_core.experiments.comparison import (
    CANNOT_TELL,
    NO,
    SMALL_LEAD,
    YES,
    Estimate,
    Reply,
    all_of,
    is_ahead,
    lead_of,
)
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import Means, means_table, series_means
from rasteer_core.experiments.series import is_curve, series_label

RULE = (
    "Yes means that the 95% interval of a difference lies above 0. No means that the interval rules out a "
    f"difference of {100 * SMALL_LEAD:g} points. Between those, the prompts are too few to tell."
)


@dataclass(frozen=True)
class Claim:
    """What a question asks, as a statement; and the opposite statement."""

    holds: str
    fails: str

    def headline(self, reply: Reply) -> str:
        forms = {
            YES: f"Yes: {self.holds}.",
            NO: f"No: {self.fails}.",
            CANNOT_TELL: f"Cannot tell whether {self.holds}.",
        }
        return forms[reply]

    def aside(self, reply: Reply) -> str:
        words = {YES: self.holds, NO: self.fails, CANNOT_TELL: f"it is not clear whether {self.holds}"}[reply]
        return f"{words[0].upper()}{words[1:]}"


def answered(
    finding: Finding, claim: Claim, reply: Reply, numbers: Sequence[str], rule: str = RULE, **shown: pd.DataFrame
) -> Finding:
    """`shown` is the table of the numbers that the sentence quotes."""
    headline = claim.headline(reply)
    return replace(
        finding,
        answer=reply,
        headline=headline,
        sentence=" ".join(filter(None, [headline, *numbers])),
        details=finding.details | shown,
        notes=[*finding.notes, rule],
    )


def shares_of(means: Means, names: Sequence[str]) -> str:
    return "; ".join(f"{series_label(name)} {means[name].value:.1%}" for name in names if name in means)


def in_points(lead: Estimate) -> str:
    points = [f"{100 * share:+z.1f}".replace("-", "−") for share in lead]
    return "{} points (95% interval {} to {})".format(*points)


def beats_all(means: Means, ours: str, rivals: Sequence[str]) -> tuple[Reply, str]:
    """The reply, and a sentence with the lead over the rival that decides it."""
    reply = all_of(is_ahead(means[ours], means[rival]) for rival in rivals)
    leads = {rival: lead_of(means[ours], means[rival]) for rival in rivals}
    closest = min(rivals, key=lambda rival: leads[rival].high if reply == NO else leads[rival].low)
    return reply, f"The lead over “{series_label(closest)}” is {in_points(leads[closest])}."


def mean_name(finding: Finding) -> str:
    averaged = ", averaged over the top-k settings" if is_curve(finding.table) else ""
    return f"Mean {finding.measure[0].lower()}{finding.measure[1:]}{averaged}"


def contest(finding: Finding, claim: Claim, ours: str, rivals: Sequence[str], *asides: str) -> Finding:
    """Whether one series is ahead of each of some others."""
    means = series_means(finding.table)
    reply, lead = beats_all(means, ours, rivals)
    numbers = [f"{mean_name(finding)}: {shares_of(means, [ours, *rivals])}.", lead, *asides]
    return answered(finding, claim, reply, numbers, means=means_table({"": means}))


def aside(finding: Finding, claim: Claim, ours: str, rival: str) -> str:
    """A second comparison, if the finding has the series for it."""
    means = series_means(finding.table)
    if rival not in means:
        return ""
    return f"{claim.aside(is_ahead(means[ours], means[rival]))} ({means[rival].value:.1%})."
