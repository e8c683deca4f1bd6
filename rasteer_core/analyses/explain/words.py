"""The sentences that the Explain page sets around a prediction."""

from collections.abc import Mapping

from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.analyses.mechanism.separation import OUTWEIGHED, AnswerPair
from rasteer_core.text.labels import quoted


def headline_of(result: Prediction, is_steered: bool = False, lean: float | None = None) -> str:
    """What the model says, and its lean if that is enough to explain a mistake."""
    words = result.outcome
    if lean and not is_steered and result.margin + lean > 0:
        return f"{words}: it tells the two apart, but leans towards {quoted(result.rival)}."
    return f"With the plan, {words[0].lower()}{words[1:]}." if is_steered else f"{words}."


def pushes_sentence(result: Prediction, groups: Mapping[str, float]) -> str:
    """The group of parts that writes most for each of the margin's two tokens."""
    pushes = []
    for token, sign in ((result.subject, 1), (result.rival, -1)):
        name = max(groups, key=lambda group: sign * groups[group])
        if sign * round(groups[name], 2) > 0:
            pushes.append(f"towards {quoted(token)} is “{name}” ({groups[name]:+.2f})")
    if not pushes:
        return f"No group of parts favours {quoted(result.subject)} or {quoted(result.rival)} by as much as 0.01."
    return (
        f"The largest bar {', and '.join(pushes)}. A bar is what a group writes, and not what turning it up would do."
    )


def lean_towards_rival(result: Prediction, pair: AnswerPair | None) -> float | None:
    """The prior, in logits, where it outweighs this pair over the task and favours the mistake that is made here."""
    if not pair or pair.finding != OUTWEIGHED or result.is_right is not False:
        return None
    if {pair.first, pair.second} != {result.subject, result.rival} or result.rival != result.said:
        return None
    lean = pair.prior if pair.first == result.rival else -pair.prior
    return lean if lean > 0 else None


def lean_sentence(result: Prediction, lean: float) -> str:
    without = result.margin + lean
    return (
        f"Whichever is due, it leans towards {quoted(result.rival)} by {lean:.2f} on this task. Without that, the "
        f"margin would {'' if without > 0 else 'still '}be {without:+.2f}."
    )


def margin_sentence(prediction: Prediction) -> str:
    pair = f"{quoted(prediction.subject)} minus that of {quoted(prediction.rival)}"
    return f"The margin, {prediction.margin:+.2f}, is the logit of {pair}."
