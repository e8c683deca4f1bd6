"""Each experiment's answer: yes, no or cannot tell, and then the numbers.

It is worked out from the finding's tables whenever that is opened, so a finding that a release stored gets one too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from rasteer_core.experiments.as_published import OURS, PAPER, PUBLISHED
from rasteer_core.experiments.circuit import faithfulness_sentence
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
from rasteer_core.experiments.figures import is_curve
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import Means, means_by_place, means_table, pooled_shares, series_means
from rasteer_core.experiments.methods import SIMPLE_FIXES
from rasteer_core.experiments.series import PLACES, series_label
from rasteer_core.experiments.trial import BASELINE, BIASES, RANDOM, RASTEER
from rasteer_core.experiments.verdicts import BY_RANDOM, PROSE, RESCUED, WRONG_ANSWER
from rasteer_core.method.intervals import is_significant
from rasteer_core.text.labels import counted, listed

RULE = (
    "Yes means that the 95% interval of a difference lies above 0. No means that the interval rules out a "
    f"difference of {100 * SMALL_LEAD:g} points. Between those, the prompts are too few to tell."
)
COUNTS_RULE = "Yes means that one count is above the other by more than chance. No means that it is not above it."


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
        return f"{words[0].upper()}{words[1:]}."


def _answered(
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


def _quoted(means: Means, names: Sequence[str]) -> str:
    return "; ".join(f"{series_label(name)} {means[name].value:.1%}" for name in names if name in means)


def _points(lead: Estimate) -> str:
    value, low, high = (f"{100 * share:+z.1f}".replace("-", "−") for share in lead)
    return f"{value} points (95% interval {low} to {high})"


def _beats_all(means: Means, ours: str, rivals: Sequence[str]) -> tuple[Reply, str]:
    """The reply, and a sentence with the lead over the rival that decides it."""
    reply = all_of(is_ahead(means[ours], means[rival]) for rival in rivals)
    leads = {rival: lead_of(means[ours], means[rival]) for rival in rivals}
    closest = min(rivals, key=lambda rival: leads[rival].high if reply == NO else leads[rival].low)
    return reply, f"The lead over “{series_label(closest)}” is {_points(leads[closest])}."


def _measure(finding: Finding) -> str:
    averaged = ", averaged over the top-k settings" if is_curve(finding.table) else ""
    return f"Mean {finding.measure[0].lower()}{finding.measure[1:]}{averaged}"


def _contest(finding: Finding, claim: Claim, ours: str, rivals: Sequence[str], *asides: str) -> Finding:
    """Whether one series is ahead of each of some others."""
    means = series_means(finding.table)
    reply, lead = _beats_all(means, ours, rivals)
    numbers = [f"{_measure(finding)}: {_quoted(means, [ours, *rivals])}.", lead, *asides]
    return _answered(finding, claim, reply, numbers, means=means_table({"": means}))


def _aside(finding: Finding, claim: Claim, ours: str, rival: str) -> str:
    """A second comparison, if the finding has the series for it."""
    means = series_means(finding.table)
    if rival not in means:
        return ""
    said = claim.aside(is_ahead(means[ours], means[rival])).removesuffix(".")
    return f"{said} ({means[rival].value:.1%})."


def _weakest(rows: pd.DataFrame) -> str:
    """A mean can rise while one sub-task stays at 0."""
    accuracy = rows.groupby("subtask", sort=False)["accuracy"].mean()
    return f"The weakest sub-task, {accuracy.idxmin()}, is at {accuracy.min():.1%}." if len(accuracy) > 1 else ""


def top_k(finding: Finding) -> Finding:
    claim = Claim(
        "turning up the most reliable heads raises accuracy",
        "turning up the most reliable heads gains little or nothing",
    )
    kinds = Claim("heads steer better than neurons", "heads steer little or no better than neurons")
    weakest = _weakest(finding.table.query("series == 'heads' and top_k > 0"))
    return _contest(finding, claim, "heads", [BASELINE], weakest, _aside(finding, kinds, "heads", "neurons"))


def metrics(finding: Finding) -> Finding:
    claim = Claim("F1 ranks the heads better than recall and precision do", "F1 is little or no better as a ranking")
    means = series_means(finding.table)
    if "f1" in means:
        return _contest(finding, claim, "f1", ["recall", "precision"])
    numbers = ["This task has recall alone.", f"{_measure(finding)}: {_quoted(means, list(means))}."]
    return _answered(finding, claim, CANNOT_TELL, numbers, means=means_table({"": means}))


def dependence(setting: str, finding: Finding) -> Finding:
    """The best of a setting's values against the worst."""
    claim = Claim(f"accuracy depends on {setting}", f"accuracy hardly depends on {setting}")
    means = series_means(finding.table)
    worst, *_, best = sorted((name for name in means if name != BASELINE), key=lambda name: means[name].value)
    return _contest(finding, claim, best, [worst], "Those are the best and the worst of the values tried.")


def circuit(finding: Finding) -> Finding:
    claim = Claim(
        "the most reliable heads steer better than those that patching finds",
        "the most reliable heads steer little or no better than those that patching finds",
    )
    return _contest(finding, claim, RASTEER, ["circuit"], faithfulness_sentence(finding.details["faithfulness"]))


def arithmetic(finding: Finding) -> Finding:
    claim = Claim("steering raises accuracy on arithmetic", "steering gains little or nothing on arithmetic")
    guess = Claim(
        "it beats always giving the most common answer", "it is little or no better than the most common answer"
    )
    steered = next(name for name in finding.table["series"] if name.startswith("top "))
    return _contest(finding, claim, steered, [BASELINE], _aside(finding, guess, steered, "most common answer"))


def as_published(finding: Finding) -> Finding:
    claim = Claim(
        "the authors' unstated choices change accuracy", "the authors' unstated choices hardly change accuracy"
    )
    means = series_means(finding.table)
    lower, higher = sorted([OURS, PUBLISHED], key=lambda name: means[name].value)
    accuracy = finding.table.pivot_table("accuracy", "subtask", "series", sort=False)
    hardest = str(accuracy[BASELINE].idxmin())
    there = f"On {hardest} their choices give {accuracy[PUBLISHED][hardest]:.1%} and ours {accuracy[OURS][hardest]:.1%}"
    beside = finding.details.get("beside the paper")
    reported = [] if beside is None else beside[beside["figure"].str.endswith(f"{hardest}, %")][PAPER].tolist()
    there += f"; the paper reports {reported[0]:g}%." if reported else "."
    return _contest(finding, claim, higher, [lower], there)


def controls(finding: Finding) -> Finding:
    claim = Claim("the most reliable heads steer better than other heads", "other heads steer about as well, or better")
    means = series_means(finding.table)
    biases = ""
    if BIASES in means and is_ahead(means[BIASES], means[RASTEER]) == YES:
        biases = f"Token biases alone do better still ({means[BIASES].value:.1%})."
    rival = Claim("they beat token biases alone", "they do little or no better than token biases alone")
    return _contest(finding, claim, RASTEER, [RANDOM, "bottom"], biases or _aside(finding, rival, RASTEER, BIASES))


def random_network(finding: Finding) -> Finding:
    reliable = finding.details["generality"].query("generality > 0")
    counts = reliable.groupby("network", sort=False)[["heads", "neurons"]].sum()
    claims = {}
    replies = {}
    for kind in ("heads", "neurons"):
        trained, untrained = counts[kind].tolist()
        claims[kind] = Claim(
            f"it takes training to make {kind} reliable", f"an untrained network has as many reliable {kind}"
        )
        if trained > untrained:
            replies[kind] = YES if is_significant(trained, untrained) else CANNOT_TELL
        else:
            replies[kind] = NO if untrained else CANNOT_TELL
    own, other = (f"{counted(heads, 'head')} and {counted(neurons, 'neuron')}" for heads, neurons in counts.to_numpy())
    numbers = [
        f"The trained model has {own} that are reliable on some sub-task, and an untrained copy has {other}.",
        claims["neurons"].aside(replies["neurons"]),
    ]
    shown = counts.rename_axis("series").reset_index().melt("series", var_name="where", value_name="count")
    return _answered(finding, claims["heads"], replies["heads"], numbers, COUNTS_RULE, counts=shown)


def mean_output(finding: Finding) -> Finding:
    claim = Claim(
        "turning heads up beats adding their mean output", "adding the heads' mean output does about as well, or better"
    )
    return _contest(finding, claim, RASTEER, ["mean output"])


def restricted(finding: Finding) -> Finding:
    claim = Claim(
        "steering beats allowing only the task's answers",
        "allowing only the task's answers does about as well, or better",
    )
    return _contest(finding, claim, "steered", [f"{BASELINE}, candidates only"])


def transfer(plan: str, finding: Finding) -> Finding:
    claim = Claim(
        "the plan helps both on other templates and on real code",
        "the plan does not help both on other templates and on real code",
    )
    by_place = means_by_place(finding.table)
    replies = []
    numbers = []
    for place in (PLACES["unseen"], PLACES["code"]):
        before, after = by_place[place][BASELINE], by_place[place][plan]
        replies.append(is_ahead(after, before))
        gain = {YES: "it helps", NO: "it gains little or nothing", CANNOT_TELL: "it is not clear"}[replies[-1]]
        change = f"mean accuracy goes from {before.value:.1%} to {after.value:.1%}"
        numbers.append(f"{place} {gain}: {change}, {_points(lead_of(after, before))}.")
    return _answered(finding, claim, all_of(replies), numbers, means=means_table(by_place))


def verdicts(finding: Finding) -> Finding:
    claim = Claim(
        "a rescue by the reliable heads marks a real mistake",
        "a rescue comes about as often by chance, or for an answer that is wrong",
    )
    shares = pooled_shares(finding.table)
    reply = CANNOT_TELL
    numbers = ["The model makes no mistake on these prompts."]
    if RESCUED in shares:
        rivals = [name for name in (BY_RANDOM, WRONG_ANSWER, PROSE) if name in shares]
        reply, lead = _beats_all(shares, RESCUED, rivals)
        mistakes = int(finding.table["n"][finding.table["series"] == RESCUED].sum())
        numbers = [
            f"Turning up the reliable heads makes {shares[RESCUED].value:.1%} of {counted(mistakes, 'mistake')} right, "
            f"and turning up random heads {shares[BY_RANDOM].value:.1%}.",
            lead,
        ]
    if alarms := _quoted(shares, [WRONG_ANSWER, PROSE]):
        numbers.append(f"False alarms: {alarms}.")
    return _answered(finding, claim, reply, numbers, means=means_table({"": shares}))


def guard(finding: Finding) -> Finding:
    claim = Claim(
        "steering only at a fault balances more lines", "steering only at a fault balances few or no more lines"
    )
    always = Claim("it beats steering always", "it does little or no better than steering always")
    finding = replace(finding, measure="Share of balanced lines")
    return _contest(finding, claim, "guarded", [BASELINE], _aside(finding, always, "guarded", "always steered"))


def baselines(finding: Finding) -> Finding:
    claim = Claim(
        "RaSTEER beats every simple fix at the same limit on cost",
        "at the same limit on cost, a simple fix does about as well as RaSTEER, or better",
    )
    by_place = means_by_place(finding.table)
    means = by_place[PLACES["task"]]
    if RASTEER not in means:
        return _answered(finding, claim, CANNOT_TELL, ["RaSTEER cannot run here."], means=means_table(by_place))
    rivals = [name for name in (BASELINE, *SIMPLE_FIXES) if name in means]
    reply, lead = _beats_all(means, RASTEER, rivals)
    if ahead := [f"“{series_label(name)}”" for name in rivals if is_ahead(means[name], means[RASTEER]) == YES]:
        claim = replace(claim, fails=f"at the same limit on cost, RaSTEER does worse than {listed(ahead)}")
    quoted = list(dict.fromkeys([BASELINE, RASTEER, max(rivals, key=lambda name: means[name].value)]))
    numbers = [f"{_measure(finding)} on the task: {_quoted(means, quoted)}.", lead]
    if code := by_place.get(PLACES["code"]):
        numbers.append(f"{PLACES['code']}: {_quoted(code, quoted)}.")
    return _answered(finding, claim, reply, numbers, means=means_table(by_place))


def few_heads(finding: Finding) -> Finding:
    means = series_means(finding.table)
    _, unlimited, *limited = means
    # A series is named by the number of heads that its plan changes.
    heads = {name: int(name.split()[0]) for name in (unlimited, *limited)}
    replies = {name: is_ahead(means[unlimited], means[name]) for name in limited if heads[name] < heads[unlimited]}
    enough = [heads[name] for name, falls_short in replies.items() if falls_short == NO]
    few = counted(min(enough), "head") if enough else "few heads"
    claim = Claim(
        f"a fitted plan of {few} does about as well as one with no limit", "every limit on the heads costs accuracy"
    )
    numbers = [f"{_measure(finding)}: {_quoted(means, list(means))}."]
    if is_ahead(means[unlimited], means[BASELINE]) != YES:
        reply = CANNOT_TELL
        numbers.append("Even with no limit, the fit shows no clear gain.")
    elif enough:
        reply = YES
    else:
        reply = NO if set(replies.values()) == {YES} else CANNOT_TELL
    return _answered(finding, claim, reply, numbers, means=means_table({"": means}))


def humaneval(table: pd.DataFrame) -> tuple[str, str]:
    """The headline and the numbers of one stored run."""
    claim = Claim(
        "the plan harms the model's programming", "the plan does little or no harm to the model's programming"
    )
    rates = {run: Estimate(*rate) for run, *rate in table[["run", "pass@1", "low", "high"]].to_numpy().tolist()}
    numbers = (
        f"Solved at the first try, of {counted(table['problems'].max(), 'problem')}: {_quoted(rates, list(rates))}."
    )
    if "steered" not in rates:
        return claim.headline(CANNOT_TELL), f"{numbers} This run had no plan."
    change = _points(lead_of(rates["steered"], rates[BASELINE]))
    return claim.headline(is_ahead(rates[BASELINE], rates["steered"])), f"{numbers} The change is {change}."
