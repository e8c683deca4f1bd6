"""What a ranking's terms and settings mean, in words."""

import re

from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.method.accuracy import GATE_RANK


def reliability_sentence(ranking: Ranking, kind: str) -> str:
    """What the words of `sentence_on` mean, at the chosen threshold."""
    share = f"{ranking.scoring.accuracy_threshold:.0%}"
    words = f"A {kind} is reliable if its own output points to the right answer on at least {share} of the prompts"
    gate = f" The answer must also be among its {GATE_RANK} highest tokens." if ranking.scoring.gate else ""
    if not ranking.has_generality:
        return f"{words}.{gate}"
    tags = f"A specialist is reliable on one sub-task, and a sound {kind} on more."
    has_score = re.search(r"\d\), is reliable", ranking.sentence_on(f"{kind}s"))
    finer = " The number in brackets is a finer score, from 0 to 1." if has_score else ""
    return f"{words} of one kind, or sub-task.{gate} {tags}{finer}"


def scoring_words(scoring: Scoring) -> str:
    """The settings that differ from the paper's."""
    words = {
        "metric": f"ordered by {scoring.metric}",
        "accuracy_threshold": f"reliable from an accuracy of {scoring.accuracy_threshold:.0%}",
        "promotion_threshold": f"a token counts as promoted from {scoring.promotion_threshold:.0%} of the top logit",
        "gate": f"the answer need not be among a head's top {GATE_RANK} tokens",
    }
    return "; ".join(words[name] for name in scoring.changed())
