"""One model, one task and the cache: what every computation is handed."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rasteer_core.analyses.common import migrations
from rasteer_core.analyses.common.query import Derivation, Query, cached
from rasteer_core.components import Shape
from rasteer_core.engine import lazy
from rasteer_core.engine.models.catalog import canonical_name
from rasteer_core.engine.models.facts import Facts, ModelWarning, facts_key, warnings_about
from rasteer_core.engine.models.sizes import outline_of
from rasteer_core.engine.models.source import Source, find_source, known_source
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.engine.store.cache import FORMAT, Checkpoints, Store, digest, model_prefix, open_store
from rasteer_core.engine.weights import Weights, choice_warnings, device_warnings, known_dtype, shared_weights
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.plan import Plan
from rasteer_core.tasks.encoding import EncodedTask, encode_task
from rasteer_core.tasks.model_text import as_text, typed_prompt
from rasteer_core.tasks.task import Task
from rasteer_core.tasks.token_ids import require_plausible_ids
from rasteer_core.version import VERSION


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """Every result knows where it came from. That record is its cache key, and its identity."""

    provenance: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, type(self)) and bool(self.provenance) and self.provenance == other.provenance

    def __hash__(self) -> int:
        return hash((self.provenance.get("result"), self.provenance.get("task_fingerprint")))


R = TypeVar("R", bound=Result)
T = TypeVar("T")
# What `Setup.provenance` adds to a result's identity.
_NOT_IN_KEYS = ("outline", "weights", "version", "task_description", "warnings", "arithmetic")


@dataclass(repr=False)
class Setup:
    weights: Weights
    task: Task
    store: Store
    bos: bool
    seed: int
    _encoded: EncodedTask | None = field(default=None, init=False, repr=False)
    _text_task: Task | None = field(default=None, init=False, repr=False)
    _encoding: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def __repr__(self) -> str:
        """It goes into the keys of jobs and of whatever is kept in memory, so it leaves nothing out."""
        return self.key("setup", {"task": self.task.identity})

    @property
    def name(self) -> str:
        return self.weights.source.name

    @property
    def shape(self) -> Shape:
        return self.weights.source.sizes.shape

    @property
    def runner(self) -> "lazy.runner.Runner":
        """Loads the weights on first use."""
        return self.weights.load()

    @property
    def tokenizer(self) -> Tokenizer:
        return self.runner.model.tokenizer

    @property
    def text_task(self) -> Task:
        """The task as this model is given it. It takes the tokenizer, and has none of the notes on the file."""
        self._text_task = self._text_task or as_text(replace(self.task, notes=()), self.tokenizer, self.name)
        return self._text_task

    def typed(self, prompt: str) -> str:
        """What the model is given for a prompt that a user typed."""
        return typed_prompt(self.text_task, self.tokenizer, prompt) if self.task.needs_tokenizer else prompt

    @property
    def encoded(self) -> EncodedTask:
        tokenizer = self.tokenizer
        with self._encoding:
            if self._encoded is None:
                encoded = encode_task(self.text_task, tokenizer, bos=self.bos, seed=self.seed)
                if self.task.has_unasked_ids:
                    require_plausible_ids(self.text_task, encoded, self.runner)
                self._encoded = encoded
            return self._encoded

    @property
    def is_ready(self) -> bool:
        """The model is loaded, and its tokenizer is known to suit the task."""
        return self.weights.loaded and self._encoded is not None

    @property
    def facts(self) -> Facts | None:
        """What loading the model showed, now or at any earlier time."""
        key = facts_key(self.name, self.weights.source.revision)
        if self.weights.random_seed is not None:
            return None
        stored = self.store.get(key, Facts)
        seen = self.weights.facts
        return self.store.put(key, seen) if seen and seen != stored else stored

    @property
    def warnings(self) -> list[str]:
        """What must be said with every result. It takes no weights."""
        weights = self.weights
        about = warnings_about(weights.source, self.facts, weights.dtype) + choice_warnings(self.name, weights.dtype)
        return about + device_warnings if weights.device == "auto" else about

    def on_task(self, task: Task) -> "Setup":
        return self if task.identity == self.task.identity else replace(self, task=task)

    @contextmanager
    def untrained(self) -> Iterator["Setup"]:
        """On a copy of the model with random weights, which is freed afterwards."""
        own = self.weights
        weights = shared_weights(own.source, own.device, own.dtype, self.store, random_seed=self.seed)
        try:
            yield replace(self, weights=weights)
        finally:
            weights.release()

    def intervention_of(self, plan: Plan | None) -> Intervention:
        """What the plan changes, once it is known to fit this model."""
        if plan is None:
            return UNSTEERED
        if not isinstance(plan, Plan):
            raise RasteerError(f"Expected a Plan, not {type(plan).__name__}. Use Plan(model, scales) or Plan.load.")
        if plan.model != self.name and canonical_name(plan.model) != self.name and not self._has_weights_of(plan):
            raise RasteerError(
                f"The plan is for {plan.model}, not {self.name}. Open that model, or make a plan for this one."
            )
        shape = self.shape
        for name in plan.scales:
            shape.find(name)
        for text in (
            [*plan.biases, *plan.readout] if self.weights.loaded else ()
        ):  # otherwise the first forward refuses it
            self.tokenizer.token_of(text)
        return plan.intervention

    def _has_weights_of(self, plan: Plan) -> bool:
        """Whether this model is the plan's under another name: a copy of its folder, or the same weights."""
        name = canonical_name(plan.model)
        revisions = []
        # Its record counts only while it names the same model, since a plan's file can be edited.
        record = plan.provenance if plan.provenance.get("model", plan.model) == plan.model else {}
        with suppress(RasteerError):
            known = find_source(name, self.store) if Path(name).is_absolute() else known_source(name, self.store)
            revisions = [known.revision] if known else []
        revisions.append(str(record.get("revision")))
        if self.weights.source.revision in revisions:
            return True
        stored = [self.store.get(facts_key(name, revision), Facts) for revision in revisions]
        theirs = [each for each in (record.get("weights"), *(facts and facts.fingerprint for facts in stored)) if each]
        if not theirs or record.get("outline") not in (None, outline_of(self.weights.source.config)):
            return False
        if self.facts is None and self.weights.available:
            self.weights.load()
        return self.facts is not None and self.facts.fingerprint in theirs

    def provenance(self, result: str, settings: dict[str, Any]) -> dict[str, Any]:
        """The result's identity, and what follows from that about its model."""
        source = self.weights.source
        facts = self.facts
        about: dict[str, Any] = {"outline": outline_of(source.config), "weights": facts and facts.fingerprint}
        about |= {"version": VERSION, "task_description": self.task.description}
        about["warnings"] = warnings_about(source, facts, self.weights.dtype)
        about["arithmetic"] = self.weights.arithmetic
        return self._identity(result, settings) | {name: value for name, value in about.items() if value}

    def _identity(self, result: str, settings: dict[str, Any]) -> dict[str, Any]:
        random_seed = self.weights.random_seed
        chat_template = self.task.chat and self.weights.source.chat_template
        return {
            "format": FORMAT,
            "model": self.name,
            "revision": self.weights.source.revision if random_seed is None else f"random-{random_seed}",
            "dtype": self.weights.dtype,
            "bos": self.bos,
            "task": self.task.name,
            "task_fingerprint": self.task.fingerprint,
            "seed": self.seed,
            "result": result,
            "settings": settings,
            **({"variant": self.weights.variant} if self.weights.variant else {}),
            **({"chat_template": digest(chat_template)} if chat_template else {}),
        }

    def key(self, result: str, settings: dict[str, Any]) -> str:
        return key_of(self._identity(result, settings), self.weights.source.revision)

    def query(
        self, result: str, settings: dict[str, Any], kind: type[R], run: Callable[[], R], on_disk: bool = True
    ) -> Query[R]:
        """`result` and `settings` must say all that `run` depends on, beyond this setup."""
        current, *earlier = migrations.settings_by_release(self.task, self.weights.dtype, result, settings)

        def run_with_provenance() -> R:
            self.weights.load()
            return replace(run(), provenance=self.provenance(result, current))

        fresh = cached(self.store, self.key(result, current), kind, run_with_provenance, on_disk)

        def stored() -> R | None:
            found = fresh.stored() or self.stored_earlier(result, earlier, kind)
            if found or self.weights.at_hand:
                return found
            moved = migrations.on_released_rows(self.task, [current, *earlier])
            return next(
                filter(None, (self.on_task(task).stored_earlier(result, forms, kind) for task, forms in moved)), None
            )

        def compute() -> R:
            value = stored() or fresh.compute()
            for warning in self.warnings:
                warnings.warn(warning, ModelWarning, stacklevel=1)
            return value

        return Query(fresh.key, stored, compute)

    def stored_earlier(self, result: str, forms: Sequence[dict[str, Any]], kind: Callable[..., T]) -> T | None:
        """What an earlier release stored under any of these settings, unless it can be computed again."""
        if not forms or self.weights.at_hand:
            return None
        upgraded = partial(migrations.upgraded, self.shape, result, kind)
        entries = (self.store.get(self.key(result, form), upgraded) for form in forms)
        return next((entry for entry in entries if entry is not None), None)

    def if_possible(self, query: Query[T]) -> Derivation[T | None]:
        """Within a derivation: the result, or None where it would take weights that are not on this machine."""
        return (yield from query) if self.weights.at_hand else query.stored()

    def checkpoints(self, result: str, settings: dict[str, Any]) -> Checkpoints:
        return Checkpoints(self.store, f"{model_prefix(self.name)}partial/{digest(self.key(result, settings))}/")


def key_of(provenance: dict[str, Any], revision: str) -> str:
    """Where a result is stored. `revision` is that of the model's files."""
    identity = {name: value for name, value in provenance.items() if name not in _NOT_IN_KEYS}
    return f"{model_prefix(identity['model'])}{identity['result']}/{digest([identity, revision])}"


def open_setup(
    model: str | Path, task: Task, device: str, dtype: str, bos: bool, seed: int, base: str | Path | None = None
) -> Query[Setup]:
    """A model that was never seen takes the network for its config, and torch to choose its dtype."""
    store = open_store()
    bos = bos and not task.chat  # a chat template writes any BOS itself

    def setup_for(source: Source) -> Setup:
        weights = shared_weights(source, device, dtype, store)
        weights.expect([example.prompt for example in task.split("train")])
        return Setup(weights, task, store, bos, seed)

    def stored() -> Setup | None:
        source = known_source(model, store, base)
        return setup_for(source) if source and known_dtype(source, device, dtype, store) else None

    key = digest(["open", str(model), task.identity, device, dtype, bos, seed, str(base)])
    return Query(key, stored, lambda: setup_for(find_source(model, store, base)))
