"""The sentences that the Explain page sets around a prediction."""

from collections.abc import Mapping

from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.text.labels import quoted


def headline_of(result: Prediction, is_steered: bool = False) -> str:
    """What the model says, without the verdict."""
    words = result.outcome
    return f"With the plan, {words[0].lower()}{words[1:]}." if is_steered else f"{words}."


def pushes_sentence(result: Prediction, groups: Mapping[str, float]) -> str:
    """The group of parts that writes most for each of the margin's two tokens."""
    pushes = []
    for token, sign in ((result.subject, 1), (result.rival, -1)):
        name = max(groups, key=lambda group: sign * groups[group])
        if sign * round(groups[name], 2) > 0:
            pushes.append(f"towards {quoted(token)} comes from “{name}” ({groups[name]:+.2f})")
    if not pushes:
        return f"No group of parts favours {quoted(result.subject)} or {quoted(result.rival)} by as much as 0.01."
    return f"The largest push {'; the largest '.join(pushes)}."


def margin_sentence(prediction: Prediction) -> str:
    pair = f"{quoted(prediction.subject)} minus that of {quoted(prediction.rival)}"
    return f"The margin, {prediction.margin:+.2f}, is the logit of {pair}."
