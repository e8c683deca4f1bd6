"""Steer a user's own transformers model with hooks, which leave its weights as they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from rasteer_core.engine.models.bridging import architecture_of
from rasteer_core.engine.models.loading import load_tokenizer
from rasteer_core.engine.models.readout import vectors_of
from rasteer_core.engine.models.sizes import check_sizes, outline_of, sizes_of
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention


def tokens_of(source: Source, texts: Iterable[str]) -> dict[str, int]:
    """It takes the model's tokenizer, and not its weights."""
    folder = source.folder()
    if folder is None:
        raise RasteerError(
            f"A plan that names tokens needs the tokenizer of {source.name}. `rasteer warm {source.name}` gets it."
        )
    raw, _ = load_tokenizer(source, folder)
    tokenizer = Tokenizer(raw, source.sizes.context_length, max(len(raw), source.sizes.vocabulary))
    return {text: tokenizer.token_of(text) for text in texts}


@contextmanager
def steering(
    model: Any, intervention: Intervention, tokens: Mapping[str, int], made_for: str, outline: str | None
) -> Iterator[Any]:
    """`outline` is that of the model that the plan was made for, where it is known."""
    if not hasattr(model, "named_modules") or not hasattr(getattr(model, "config", None), "model_type"):
        raise RasteerError(
            f"Expected a transformers model, not {type(model).__name__}. Load one with AutoModelForCausalLM."
        )
    config = model.config.to_dict()
    check_sizes("This model", config)
    if outline not in (None, own := outline_of(config)):
        raise RasteerError(
            f"The plan is for {made_for} ({outline}), and this model has another shape ({own}). "
            "Load that model, or make a plan for this one."
        )
    family = architecture_of("This model", model.config)
    factors = sizes_of(config).shape.factors(intervention.scales)
    modules = dict(model.named_modules())
    with ExitStack() as hooks:
        for (kind, layer), own_factors in factors.items():
            if (path := family.find_projection(modules, layer, kind)) is None:
                raise RasteerError(
                    f"This model has no {family.projection(kind)} in layer {layer}, so its {kind}s cannot be scaled. "
                    "Load it with AutoModelForCausalLM, and without remote code."
                )
            # Each factor is sent to the layer's device once, and not at every step of a generation.
            on_device = cache(torch.tensor(own_factors, dtype=torch.float32, device="cpu").to)
            hooks.enter_context(modules[path].register_forward_pre_hook(partial(_scale_input, on_device)))
        if readout := intervention.readout:
            if (unembedding := model.get_output_embeddings()) is None:
                raise RasteerError("This model has no unembedding for the read-out. Load it with AutoModelForCausalLM.")
            vectors = vectors_of(readout, model.config.get_text_config().hidden_size)
            adding = partial(_add_readout, [tokens[text] for text in readout], cache(vectors.to))
            hooks.enter_context(unembedding.register_forward_hook(adding))
        if biases := {tokens[text]: bias for text, bias in intervention.biases.items()}:
            # Not on the unembedding, since a cap follows that. peft skips the hooks of the model that it wraps.
            whole = model.get_base_model() if hasattr(model, "get_base_model") else model
            for module in {model, whole}:
                hooks.enter_context(module.register_forward_hook(partial(_add_biases, biases)))
        yield model


def _add_readout(
    tokens: list[int], vectors_on: Callable[[torch.device], Tensor], _: Any, given: tuple[Tensor, ...], logits: Tensor
) -> None:
    logits[..., tokens] += (given[0].float() @ vectors_on(given[0].device).T).to(logits)


def _add_biases(biases: Mapping[int, float], _: Any, given: Any, output: Any) -> None:
    logits = output.logits if hasattr(output, "logits") else next(each for each in output if each.ndim == 3)
    logits[..., list(biases)] += logits.new_tensor(list(biases.values()))


def _scale_input(factors_on: Callable[[torch.device], Tensor], _: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    activations = given[0]
    factors = factors_on(activations.device)
    scaled = activations.unflatten(-1, (len(factors), -1)) * factors[:, None]
    return scaled.flatten(-2).to(activations.dtype), *given[1:]
