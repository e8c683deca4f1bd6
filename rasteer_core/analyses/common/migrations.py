"""All that exists only to open what earlier releases stored.

When a computation is corrected or gains fields, its version here rises. With the weights at hand it is then computed
again. Without them the earlier entry is shown, with a note.
"""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

from rasteer_core.components import Shape
from rasteer_core.engine.models.chat import CHAT_DATE
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.brackets import expected_closers
from rasteer_core.tasks.task import Task

T = TypeVar("T")
Settings = dict[str, Any]

OUTDATED = (
    "An earlier release stored this result, so some of it is missing or has since been corrected. With the weights, it "
    "is computed again."
)
_VERSIONS = {
    **dict.fromkeys(("prediction", "explanation", "inspection"), 3),
    **dict.fromkeys(("outcomes", "generation", "sensitivity", "layer-lens", "interventions", "line", "board-row"), 2),
    **dict.fromkeys(("component-effects", "ablation"), 3),
    **dict.fromkeys(("baseline", "circuit", "contrast", "cut-edge", "effects"), 2),
    **dict.fromkeys(("carrying", "survey"), 2),
}
_CORRECTED_FINDINGS = ("verdicts", "guard", "controls", "as-published", "patching", "sensitivity", "direct")
_IGNORED_THE_TASK = ("transfer", "fitted-transfer", "arithmetic")
_EXTENDED_FINDINGS = ("few-heads", "baselines")
_JUDGED_PROMPTS = (
    *("board-row", "explanation", "inspection", "interventions", "layer-lens", "mlp-inspection", "prediction"),
    "sensitivity",
)
_SAMPLED = (
    *("ablation", "activity", "baseline", "best-plan", "carrying", "circuit", "component-effects", "constants"),
    *("contrast", "cut-edge", "effects", "experiment", "fit", "survey"),
)
# In bfloat16, the second release stored these under the keys of the first.
_KEPT_IN_BFLOAT16 = ("scan", "activity", "fit")


def settings_by_release(task: Task, dtype: str, result: str, settings: Settings) -> list[Settings]:
    """What a result is stored under today, and then what earlier releases stored it under."""
    versions = range(_version(result, settings, task), 0, -1)
    forms = [settings | ({"version": version} if version > 1 else {}) for version in versions]
    forms += _with_released_recipes(settings)
    if not task.is_drawn and (result in _SAMPLED or settings.get("limit")):  # they took a file's first rows
        forms.insert(0, forms[0] | {"sample": "drawn"})
    if task.chat:  # they gave a template the day's date, and left its thought open
        forms.insert(0, forms[0] | {"chat_date": CHAT_DATE.isoformat()})
    if dtype != "bfloat16":
        return forms
    # The releases computed in it unchecked.
    if result not in _KEPT_IN_BFLOAT16:
        forms = [form | {"logits": "float32"} for form in forms] + forms
    return [forms[0] | {"arithmetic": "checked"}, *forms]


def _version(result: str, settings: Settings, task: Task) -> int:
    """A costly result gets a new version only on the tasks where it can have changed."""
    if result == "outcomes" and task.long_answers != "refuse":
        return 3
    if result == "fit" and "learn" in settings:
        return 2
    if result == "experiment":
        if settings["name"] in _EXTENDED_FINDINGS + (() if task.name == "parentheses" else _IGNORED_THE_TASK):
            return 3
        if settings["name"].startswith("circuit") or settings.get("ranking") in ("circuit", "patching"):  # new pairs
            return 3
        if settings["name"] == "controls" and task.measure == "forced choice":  # its biases are now fitted to that
            return 3
        is_corrected = settings["name"] in _CORRECTED_FINDINGS or settings.get("ranking") in _CORRECTED_FINDINGS
        return 2 if is_corrected or len(task.answers) < len(task.subtasks) else 1
    left_out_biases = result == "layer-lens" and "biases" in settings
    return _VERSIONS.get(result, 1) + (
        result in _JUDGED_PROMPTS and (left_out_biases or _has_new_closers(settings, task))
    )


def _has_new_closers(settings: Settings, task: Task) -> bool:
    """Whether the closers that are due were typed as expected, or may take several tokens."""
    due = expected_closers(settings["prompt"])[0]
    if due is None or (settings["prompt"] in task.rows_of and task.long_answers == "refuse"):
        return False
    return settings.get("expect") == due or len(due) > 1


def _with_released_recipes(settings: Settings) -> list[Settings]:
    """The first release fitted by descent, with no limit on the cost. An experiment holds its recipe one level down."""
    recipe = settings.get("recipe", settings)
    if recipe.get("max_cost") != Recipe.max_cost or "learn" in recipe:
        return []
    descent = {"steps": recipe["steps"], "max_heads": recipe["max_heads"]}
    descent |= {"prompts_per_step": 20, "learning_rate": 0.04, "sparsity": 0.005}
    recipes = [descent | {"faithfulness": weight} for weight in (3.0, 2.0)]
    return [settings | {"recipe": released} for released in recipes] if "recipe" in settings else recipes


def on_released_rows(task: Task, forms: Sequence[Settings]) -> Iterator[tuple[Task, list[Settings]]]:
    """A file as earlier releases split it and gave it shots, with the settings that follow from that."""
    for released in task.as_released():
        if released.fingerprint != task.fingerprint:
            prompts = {now.prompt: then.prompt for now, then in zip(task.examples, released.examples, strict=True)}
            prompt = forms[0].get("prompt", "")
            moved = (released.patching_settings | {"prompt": prompts.get(prompt, prompt)}).items()
            yield released, [form | {name: value for name, value in moved if name in form} for form in forms]


def task_behind(task: Task, provenance: Settings) -> Task:
    """The task, or its earlier form if the result was stored on that."""
    released = task.as_released() if "outdated" in provenance else []
    return next((each for each in released if each.fingerprint == provenance["task_fingerprint"]), task)


def upgraded(shape: Shape, result: str, kind: Callable[..., T], /, **fields: Any) -> T:
    fields["provenance"] = fields.get("provenance", {}) | {"outdated": OUTDATED}
    if result in ("prediction", "explanation", "inspection"):
        fields["warnings"] = [*fields.get("warnings", []), OUTDATED]
    if result in ("prediction", "explanation") and "is_right" not in fields:
        fields.pop("sentence", None)
        fields |= _judged_by_one_token(SimpleNamespace(**{"forced": False, "by_line": False} | fields))
    if result == "inspection" and hasattr(fields.get("attention"), "columns"):  # the last token's alone, as a table
        table = fields["attention"]
        fields |= {"attention": table[["attention"]].to_numpy().T, "tokens": list(table["token"])}
    if result == "interventions":
        fields.setdefault("leads", fields["margins"])
    if result == "experiment":
        fields["notes"] = [*fields["notes"], OUTDATED]
        # few-heads gave each plan's number of heads only in its name.
        if (heads := fields["table"]["series"].str.extract(r"^(\d+) heads \(")[0]).notna().any():
            fields["table"]["heads"] = heads.fillna("0").astype(int)
    if result == "survey":
        fields.pop("mean_z", None)
        fields["notes"] = [*fields["notes"], OUTDATED]
    if result == "fit":
        fields["grid"] = [shape.layers, shape.heads]
    return kind(**fields)


def _judged_by_one_token(old: SimpleNamespace) -> dict[str, Any]:
    is_right = old.margin > 0 if old.forced else old.top[0][0] == old.subject_id
    preferred = old.expected if is_right else old.rival
    return {
        "is_right": None if old.expected is None or old.by_line else is_right,
        "answer": old.expected,
        "wrong_answer": old.rival if old.forced else None,
        "said": preferred if old.forced else old.predicted,
        "whole_margin": old.margin,
        "expects_closers": old.expected is not None and old.expected == expected_closers(old.prompt)[0],
    }


def genre_of(stored: str | None, place: int, genres: Sequence[str]) -> str:
    """A loss that does not name its genre was stored in the order of the genres, and the cache keeps that order."""
    return stored or genres[place % len(genres)]
