"""What a model must pass as it loads, since every figure would be wrong for one that does not.

Nobody else has the model yet, so these forwards need no turn from the scheduler, and loading never waits for one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Component, Shape
from rasteer_core.engine.models import storage
from rasteer_core.engine.models.architectures import FAMILIES, Architecture
from rasteer_core.engine.models.decomposition import decompose
from rasteer_core.engine.models.edits import Intervening
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.modules import Modules, input_rows
from rasteer_core.engine.models.packing import pack_tree, pad_rows
from rasteer_core.engine.models.placement import is_out_of_memory
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention

# A real window takes thousands of tokens to show, so both models are given this one for the length of the check.
_WINDOW = 4
_STEM = (11, 40, 23, 57, 31, 62, 17)
_PROMPTS = (_STEM[:3], (*_STEM, 45, 29, 52), (*_STEM, 63, 19, 36, 48, 27))
_SCALE = 4.0
# In logits. Pythia's unused tokens lie so far below the rest that a share of the span would allow nearly 1.
_MOST_ERROR = 0.1
_PLAIN = "logits equal the plain model's"


def check_layout(name: str, plain: Any, family: Architecture, shape: Shape) -> None:
    """It reads no weights, so a model that is only a skeleton can be refused before its download."""
    with checking(name, "it is a stack of attention heads and MLPs with a final norm"):
        plain.get_submodule(family.final_norm)
        blocks = plain.get_submodule(family.blocks)
        projections = [[block.get_submodule(family.projection(kind)) for kind in COMPONENT_KINDS] for block in blocks]
        widths = {tuple(len(input_rows(each, each.weight)) for each in pair) for pair in projections}
    with checking(name, "its layers, heads and neurons are as its config says"):
        if len(widths) > 1:
            raise _MismatchError("its layers differ in width")
        ((z_width, neurons),) = widths
        if (len(blocks), neurons) != (shape.layers, shape.neurons) or z_width % shape.heads:
            raise _MismatchError(f"it has {len(blocks)} layers of {neurons} neurons")


def check_parts_sum(model: Model, name: str) -> None:
    with checking(name, "the heads and neurons sum to the logits"):
        trace = model.forward(pad_rows([(1, 2, 3)]), record=True)
        logits = trace.logits[0]
        total = decompose(model, trace, int(logits.argmax()), int(logits.argmin())).total
        _require_close(logits.new_tensor(total), logits.max() - logits.min(), _tolerance(logits))


class Comparison:
    """One forward, set against the plain model's. Make this before the bridge uses that up.

    A family is tested with its usual settings. This catches a config with one that the bridge ignores.
    """

    def __init__(self, name: str, plain: Any) -> None:
        self.name = name
        with checking(name, _PLAIN):
            self.expected = sample_logits(plain)

    def judge(self, model: Model) -> None:
        with checking(self.name, _PLAIN, "Its config.json may have a setting that TransformerLens does not follow."):
            require_same_logits(model.forward(pad_rows([_PROMPTS[-1]], read_all=True)).logits, self.expected)


class ThoroughComparison:
    """For a family that we have not tested: also padding, packing, windows and steering."""

    def __init__(self, name: str, plain: Any, modules: Modules) -> None:
        self.name = name
        self.config = plain.config.get_text_config()
        self.modules = modules
        with checking(name, _PLAIN), self._narrow_windows():
            self.unsteered = _plain_logits(plain)
            self.steered = {each: self._baked_logits(plain, each) for each in self._loudest(plain)}

    def judge(self, model: Model) -> None:
        allowed = _tolerance(self.unsteered)
        with self._narrow_windows():
            with checking(self.name, f"{_PLAIN} in padded rows, and past any window"):
                _require_close(model.forward(pad_rows(_PROMPTS)).logits, self.unsteered, allowed)
            with checking(self.name, f"{_PLAIN} when prompts are packed"):
                _require_close(model.forward(pack_tree(_PROMPTS, 100)).logits, self.unsteered, allowed)
            for component, expected in self.steered.items():
                with checking(self.name, f"a scaled {component.kind} acts as it does in the baked weights"):
                    edit = Intervening(model, pack_tree(_PROMPTS, 100), [Intervention({component.name: _SCALE})])
                    _require_close(model.forward(pack_tree(_PROMPTS, 100), edit).logits, expected, allowed)

    def _loudest(self, plain: Any) -> list[Component]:
        """The head and the neuron of a middle layer with the largest activations, so that scaling them shows."""
        layer = self.modules.shape.layers // 2
        found = []
        for kind, projection in self.modules.projections[layer].items():
            seen: list[tuple[Tensor]] = []
            with projection.register_forward_pre_hook(lambda _, given, seen=seen: seen.append(given)):
                _plain_logits(plain)
            last = seen[-1][0].reshape(len(_PROMPTS[-1]), self.modules.shape.width(kind), -1)[-1]
            found.append(Component(layer, kind, int(last.float().norm(dim=-1).argmax())))
        return found

    def _baked_logits(self, plain: Any, component: Component) -> Tensor:
        projection = self.modules.projections[component.layer][component.kind]
        weight = storage.weight_of(projection).to(torch.float32, copy=True)
        rows = input_rows(projection, weight).unflatten(0, (self.modules.shape.width(component.kind), -1))
        rows[component.number] *= _SCALE
        with storage.holding(projection, weight):
            return _plain_logits(plain)

    @contextmanager
    def _narrow_windows(self) -> Iterator[None]:
        if not (windows := self.modules.windows):
            yield
            return
        usual = self.config.sliding_window
        self.config.sliding_window = _WINDOW
        self.modules.windows = dict.fromkeys(windows, _WINDOW)
        try:
            yield
        finally:
            self.config.sliding_window = usual
            self.modules.windows = windows


class _MismatchError(Exception):
    pass


@contextmanager
def checking(
    name: str, claim: str, remedy: str = f"Choose a model of one of these families: {FAMILIES}."
) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except Exception as error:  # an unknown family can fail in any way
        if is_out_of_memory(error):
            raise
        cause = str(error) if isinstance(error, _MismatchError) else f"{type(error).__name__}: {error}"
        raise RasteerError(
            f"{name} fails the check that {claim} ({cause}), so its figures could be wrong. {remedy}"
        ) from error


def sample_logits(plain: Any) -> Tensor:
    """A transformers model's logits at every position of one short sequence."""
    device = plain.get_input_embeddings().weight.device
    return plain(input_ids=torch.tensor([_PROMPTS[-1]], device=device), use_cache=False).logits[0]


def require_same_logits(ours: Tensor, theirs: Tensor) -> None:
    _require_close(ours, theirs, min(_tolerance(theirs), _MOST_ERROR))


def _plain_logits(plain: Any) -> Tensor:
    device = plain.get_input_embeddings().weight.device
    runs = [plain(torch.tensor([prompt], device=device), use_cache=False) for prompt in _PROMPTS]
    return torch.stack([run.logits[0, -1].float() for run in runs])


def _tolerance(logits: Tensor) -> float:
    span = (logits.amax(-1) - logits.amin(-1)).max()
    return float(1e-3 * span + 1e-5 * logits.abs().max())


def _require_close(ours: Tensor, theirs: Tensor, allowed: float) -> None:
    if not (error := float((ours - theirs.to(ours)).abs().max())) <= allowed:
        raise _MismatchError(f"off by {error:.3g}")
