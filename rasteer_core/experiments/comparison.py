"""Whether one accuracy is above another: yes, no or cannot tell (ours).

1. A mean over sub-tasks gets a 95% interval from theirs, by adding the squared distances to their bounds.
2. A difference of two means gets one in the same way (Newcombe's method). It does not use that both sides ran on the
   same prompts, so it errs towards "cannot tell".
3. Yes, if that interval lies above 0. No, if it rules out a lead of 5 points. Otherwise we cannot tell.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Reply = Literal["yes", "no", "cannot tell"]
YES: Reply = "yes"
NO: Reply = "no"
CANNOT_TELL: Reply = "cannot tell"
# No sample shows that two things are equal, so "no" has to mean that a lead is smaller than this.
SMALL_LEAD = 0.05


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    count = len(estimates)
    mean = sum(estimate.value for estimate in estimates) / count
    below = math.hypot(*(estimate.value - estimate.low for estimate in estimates))
    above = math.hypot(*(estimate.high - estimate.value for estimate in estimates))
    return Estimate(mean, mean - below / count, mean + above / count)


def lead_of(first: Estimate, second: Estimate) -> Estimate:
    lead = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(lead, lead - below, lead + above)


def is_ahead(first: Estimate, second: Estimate) -> Reply:
    lead = lead_of(first, second)
    if lead.low > 0:
        return YES
    return NO if lead.high < SMALL_LEAD else CANNOT_TELL


def all_of(replies: Iterable[Reply]) -> Reply:
    """One no settles it. With nothing to go on, we cannot tell."""
    given = set(replies)
    if NO in given:
        return NO
    return YES if given == {YES} else CANNOT_TELL
