"""The objections of the paper's reviewers: would other heads do, or an untrained network, or a constant?"""

from rasteer_core.analyses.fit.rivals import token_biases
from rasteer_core.analyses.scan.activity import ACTIVITY_PROMPTS, activity
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.answering import Claim, answered, aside, contest
from rasteer_core.experiments.comparison import CANNOT_TELL, NO, YES, Reply, is_ahead
from rasteer_core.experiments.experiment import FIT, OBJECTIONS, SCAN, Cost, Experiment
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import series_means
from rasteer_core.experiments.series import BIASES, RANDOM, RASTEER
from rasteer_core.experiments.trial import Trial, labelled, scales_in, stacked
from rasteer_core.intervention import Intervention
from rasteer_core.method.intervals import is_significant
from rasteer_core.text.labels import counted

_COUNTS_RULE = "Yes means that one count is above the other by more than chance. No means that it is not above it."
_CONSTANT = "mean output"


def _steer_other_heads(trial: Trial) -> Finding:
    order = trial.order()
    top = trial.curve(RASTEER, order)
    tables = [top, trial.random_curve(order, scales_in(top)), trial.curve("bottom", order[::-1], scales_in(top))]
    biased = token_biases(trial.setup, "test", trial.effort.test_limit).compute().steered
    tables += [labelled(biased.table, series=BIASES, top_k=k, scale=1.0) for k in trial.effort.top_ks[1:]]
    notes = [
        "The random and the least reliable heads were multiplied by as much as the most reliable ones. Heads were "
        f"picked at random {counted(trial.effort.draws, 'time')}, and the band runs from the worst pick to the best.",
        "Token biases turn up no head, so their line is flat.",
    ]
    return Finding(stacked(tables), notes=notes)


def _beats_other_heads(finding: Finding) -> Finding:
    claim = Claim("the most reliable heads steer better than other heads", "other heads steer about as well, or better")
    rival = Claim("they beat token biases alone", "they do little or no better than token biases alone")
    means = series_means(finding.table)
    biases = aside(finding, rival, RASTEER, BIASES)
    if BIASES in means and is_ahead(means[BIASES], means[RASTEER]) == YES:
        biases = f"Token biases alone do better still ({means[BIASES].value:.1%})."
    return contest(finding, claim, RASTEER, [RANDOM, "bottom"], biases)


CONTROLS = Experiment(
    name="controls",
    title="Other heads",
    question="Do the most reliable heads steer better than random heads and the least reliable ones?",
    origin=OBJECTIONS,
    procedure="We steered heads. {ranked} {tuned} The controls were as many random heads, as many from the bottom of "
    "the ranking, and a bias on each answer token's logit, fitted on the training prompts.",
    run=_steer_other_heads,
    answer=_beats_other_heads,
    cost=Cost(curves=2.7, prompts=FIT / 2),
)


def _scan_untrained(trial: Trial) -> Finding:
    tables = []
    counts = []
    with trial.setup.untrained() as untrained:
        for name, own in (("trained", trial), ("random weights", trial.on(untrained))):
            tables += [own.point(name, [], 0), own.point(f"{name}, steered", own.order(), own.setup.task.usual_top_k)]
            counts.append(labelled(own.ranking().generality_counts, network=name))
    return Finding(stacked(tables), {"generality": stacked(counts)})


def _is_more(trained: int, untrained: int) -> Reply:
    if trained > untrained:
        return YES if is_significant(trained, untrained) else CANNOT_TELL
    return NO if untrained else CANNOT_TELL


def _takes_training(finding: Finding) -> Finding:
    def claim(kind: str) -> Claim:
        return Claim(f"it takes training to make {kind} reliable", f"an untrained network has as many reliable {kind}")

    reliable = finding.details["generality"].query("generality > 0")
    counts = reliable.groupby("network", sort=False)[["heads", "neurons"]].sum()
    own, other = (f"{counted(heads, 'head')} and {counted(neurons, 'neuron')}" for heads, neurons in counts.to_numpy())
    numbers = [
        f"The trained model has {own} that are reliable on some sub-task, and an untrained copy has {other}.",
        f"{claim('neurons').aside(_is_more(*counts['neurons']))}.",
    ]
    shown = counts.rename_axis("series").reset_index().melt("series", var_name="where", value_name="count")
    return answered(finding, claim("heads"), _is_more(*counts["heads"]), numbers, _COUNTS_RULE, counts=shown)


RANDOM_NETWORK = Experiment(
    name="random-network",
    title="An untrained network",
    question="Does it take training to make heads reliable?",
    origin=OBJECTIONS,
    procedure="We counted the reliable components of the model and of a copy with freshly initialised weights, and "
    "steered the heads of each. {ranked} {tuned}",
    run=_scan_untrained,
    answer=_takes_training,
    cost=Cost(points=2, prompts=SCAN),
)


def _add_mean_outputs(trial: Trial) -> Finding:
    order = trial.order()
    means = activity(trial.setup).compute().z
    tables = [trial.curve(RASTEER, order)]
    for k, scale in steps("Adding mean outputs", list(zip(trial.effort.top_ks, scales_in(tables[0]), strict=True))):
        offsets = {head.name: tuple(((scale - 1) * means[head.layer, head.number]).tolist()) for head in order[:k]}
        tables.append(labelled(trial.test(Intervention(offsets=offsets)).table, series=_CONSTANT, top_k=k, scale=scale))
    prompts = len(trial.setup.encoded.split("train", ACTIVITY_PROMPTS))
    note = (
        "In place of being multiplied by 1.5, say, each head got half of its mean output added at every position. "
        f"The mean was taken at the last position of {counted(prompts, 'training prompt')}."
    )
    return Finding(stacked(tables), notes=[note])


def _beats_a_constant(finding: Finding) -> Finding:
    claim = Claim(
        "turning heads up beats adding their mean output", "adding the heads' mean output does about as well, or better"
    )
    return contest(finding, claim, RASTEER, [_CONSTANT])


MEAN_OUTPUT = Experiment(
    name="mean-output",
    title="Constant outputs",
    question="Does turning heads up beat adding their mean output, which is the same on every prompt?",
    origin=OBJECTIONS,
    procedure="We steered heads. {ranked} {tuned} The control added a constant to the same heads.",
    run=_add_mean_outputs,
    answer=_beats_a_constant,
    cost=Cost(curves=1.3),
)
