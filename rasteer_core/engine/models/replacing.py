"""Carry out a batch's replacements. `rasteer_core/replacement.py` says what they are."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rasteer_core.components import Component
from rasteer_core.engine.models.cutting import Cutting, Written
from rasteer_core.engine.models.hooks import Hooks
from rasteer_core.engine.models.messages import Cut, Rerouting, between_slots, head_scales
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.intervention import Intervention
from rasteer_core.replacement import BLOCKED, Constant, EdgeSet, RouteSet, Run

# What is replaced ("head", "neuron" or "stream"), and in which layer.
Point = tuple[str, int]
# Some tokens, and the steering that they are run under.
Source = tuple[Tokens, Intervention]
# What a run computed at every position, by what it is.
Recording = Mapping[str, Float[Tensor, "layer position ..."]]
# With True, it records the heads' patterns and values too.
Recorder = Callable[[Sequence[Source], bool], Mapping[Source, Recording]]


class Placed(NamedTuple):
    """One replacement, as it falls on a batch."""

    slots: Bool[np.ndarray, "row token"]
    value: Constant | Run
    # For the value of another run.
    source: Source | None
    strength: float


class Replacing:
    def __init__(
        self,
        model: Model,
        batch: Batch,
        groups: Int[np.ndarray, "row token"],
        interventions: Sequence[Intervention],
        recorder: Recorder | None,
    ) -> None:
        self.model = model
        self.batch = batch
        # At each point, the replacements and the units that each takes.
        self._at: dict[Point, list[tuple[Placed, list[slice]]]] = defaultdict(list)
        sources = []
        cuts: list[tuple[Placed, EdgeSet]] = []
        routes: list[tuple[Placed, RouteSet]] = []
        # The keys that each token may not attend to, beyond those that the batch hides from it.
        self.blocked: Bool[np.ndarray, "row token key"] | None = None
        for group, intervention in enumerate(interventions):
            for replacement in intervention.replacements:
                value = replacement.value
                span = replacement.positions
                slots = (groups == group) & (span.start <= batch.positions) & (batch.positions < span.stop)
                source = (value.tokens, intervention.steering) if isinstance(value, Run) else None
                sources += [source] if source else []
                placed = Placed(slots, value, source, replacement.strength)
                units: dict[Point, list[slice]] = defaultdict(list)
                for site in replacement.sites:
                    if isinstance(site, Component):
                        units[site.bank].append(site.units)
                    elif isinstance(site, EdgeSet):
                        cuts.append((placed, site))
                    elif isinstance(site, RouteSet) and value is BLOCKED:
                        masked = between_slots(batch, slots, site.chosen)
                        self.blocked = masked if self.blocked is None else self.blocked | masked
                    elif isinstance(site, RouteSet):
                        routes.append((placed, site))
                    else:
                        units["stream", site.layer].append(slice(None))
                for point, own in units.items():
                    self._at[point].append((placed, own))
        self.recordings = recorder(list(dict.fromkeys(sources)), bool(routes)) if recorder and sources else {}
        self.cutting = self._cutting(cuts) if cuts else None
        self.rerouting = Rerouting(model, batch, [self._cut(*route) for route in routes]) if routes else None

    @property
    def layers(self) -> list[int]:
        is_everywhere = self.cutting or self.rerouting or self.blocked is not None
        return [0] if is_everywhere else [layer for _, layer in self._at]

    def hooks(self) -> Hooks:
        streams = [(what, layer) for what, layer in self._at if what == "stream"]
        hooks: Hooks = [(f"blocks.{point[1]}.hook_in", partial(self.apply, point)) for point in streams]
        hooks += self.rerouting.hooks() if self.rerouting else []
        return hooks + list(self.cutting.hooks().items() if self.cutting else ())

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            for part in (self.cutting, self.rerouting):
                if part:
                    undo.enter_context(part.attached())
            yield

    def apply(self, point: Point, activation: Float[Tensor, "row token unit ..."]) -> Tensor:
        if point not in self._at:
            return activation
        width = activation.shape[1]
        positions = self.batch.at_width(self.batch.positions, width)
        activation = activation.clone()
        for placed, units in self._at[point]:
            rows, columns = np.nonzero(self.batch.at_width(placed.slots, width))
            values = self._values(point, placed, positions[rows, columns], activation[0, 0])
            block = activation[rows, columns]
            if placed.strength != 1:
                values = block.lerp(values, placed.strength)
            for unit in units:
                block[:, unit] = values[:, unit]
            activation[rows, columns] = block
        return activation

    def _cutting(self, cuts: Sequence[tuple[Placed, EdgeSet]]) -> Cutting:
        places = []
        for placed, _ in cuts:
            assert isinstance(placed.value, Run) and placed.source, "An edge takes the value of another run."
            places.append((self.recordings[placed.source], self.batch.positions[placed.slots] + placed.value.shift))
        slots = [placed.slots for placed, _ in cuts]
        return Cutting(self.model, [edges.chosen for _, edges in cuts], slots, Written.at(places))

    def _cut(self, placed: Placed, routes: RouteSet) -> Cut:
        assert placed.source, "A route is blocked, or takes the value of another run."
        weights = placed.strength * head_scales(self.model, placed.source[1].scales)
        return Cut(placed.slots, routes.chosen, self.recordings[placed.source], weights)

    def _values(
        self, point: Point, placed: Placed, positions: Int[np.ndarray, " slot"], like: Float[Tensor, "unit ..."]
    ) -> Float[Tensor, "#slot unit ..."]:
        what, layer = point
        if isinstance(placed.value, Run):
            assert placed.source
            return self.recordings[placed.source][what][layer][positions + placed.value.shift].to(like)
        constants: Mapping[str, np.ndarray] = placed.value.activations  # type: ignore[assignment]
        if what not in constants:
            return torch.zeros_like(like)[None]
        return torch.as_tensor(constants[what][layer]).to(like)[None]
