"""One model, one task and the cache: what every computation is handed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from rasteer_core.backend.catalog import canonical_name, shape_of
from rasteer_core.backend.engine import Engine
from rasteer_core.components import Shape
from rasteer_core.encoding import EncodedTask, encode_task
from rasteer_core.errors import RasteerError
from rasteer_core.plan import Plan
from rasteer_core.store.results import FORMAT, Checkpoints, Store, digest, model_prefix
from rasteer_core.tasks.task import Task

if TYPE_CHECKING:
    from rasteer_core.backend.model import Model


@dataclass(frozen=True, kw_only=True)
class Result:
    """Every result knows where it came from. That record is also its cache key."""

    provenance: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)


R = TypeVar("R", bound=Result)


@dataclass
class Workbench:
    engine: Engine
    task: Task
    store: Store
    bos: bool
    seed: int
    _encoded: EncodedTask | None = field(default=None, init=False, repr=False)
    _encoding: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.engine.source.name

    @property
    def shape(self) -> Shape:
        return shape_of(self.engine.source.config)

    @property
    def model(self) -> "Model":
        """Loads the weights on first use. Import modules that need torch only after this."""
        return self.engine.model()

    @property
    def encoded(self) -> EncodedTask:
        tokenizer = self.model.tokenizer
        with self._encoding:
            self._encoded = self._encoded or encode_task(self.task, tokenizer, bos=self.bos)
            return self._encoded

    @property
    def is_ready(self) -> bool:
        """The model is loaded, and its tokenizer is known to suit the task."""
        return self.engine.loaded and self._encoded is not None

    def on_task(self, task: Task) -> "Workbench":
        return self if task.fingerprint == self.task.fingerprint else replace(self, task=task)

    def scales_of(self, plan: Plan | None) -> dict[str, float]:
        """What the plan changes, once it is known to fit this model."""
        if plan is None:
            return {}
        if not isinstance(plan, Plan):
            raise RasteerError(f"Expected a Plan, not {type(plan).__name__}. Use Plan(model, scales) or Plan.load.")
        if plan.model != self.name and canonical_name(plan.model) != self.name:
            raise RasteerError(
                f"The plan is for {plan.model}, not {self.name}. Open that model, or make a plan for this one."
            )
        shape = self.shape
        for name in plan.scales:
            shape.find(name)
        return plan.changes

    def provenance(self, result: str, settings: dict[str, Any]) -> dict[str, Any]:
        random_seed = self.engine.random_seed
        return {
            "format": FORMAT,
            "model": self.name,
            "revision": self.engine.source.revision if random_seed is None else f"random-{random_seed}",
            "dtype": self.engine.dtype,
            "bos": self.bos,
            "task": self.task.name,
            "task_fingerprint": self.task.fingerprint,
            "seed": self.seed,
            "result": result,
            "settings": settings,
        }

    def key(self, result: str, settings: dict[str, Any]) -> str:
        identity = [self.provenance(result, settings), self.engine.source.revision]
        return f"{model_prefix(self.name)}{result}/{digest(identity)}"

    def cached(
        self, result: str, settings: dict[str, Any], kind: type[R], compute: Callable[[], R], on_disk: bool = True
    ) -> R:
        def compute_with_provenance() -> R:
            self.engine.model()
            return replace(compute(), provenance=self.provenance(result, settings))

        return self.store.cached(self.key(result, settings), kind, compute_with_provenance, on_disk=on_disk)

    def checkpoints(self, result: str, settings: dict[str, Any]) -> Checkpoints:
        return Checkpoints(self.store, f"{model_prefix(self.name)}partial/{digest(self.key(result, settings))}/")
