"""A read-out as tensors. Its vectors are added to some rows of the unembedding, so they act before any cap."""

import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.models.model import Model
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention, Readout
from rasteer_core.method.parts import capped


def vectors_of(readout: Readout, width: int) -> Float[Tensor, "token d_model"]:
    for text, row in readout.items():
        if len(row) != width:
            raise RasteerError(
                f"The read-out of {text!r} has {len(row):,} numbers, and this model's residual stream has {width:,}. "
                "Fit a read-out on this model."
            )
    return torch.tensor(list(readout.values()), dtype=torch.float32, device="cpu").reshape(-1, width)


def with_readout(
    model: Model, logits: Float[Tensor, "... vocabulary"], normed: Float[Tensor, "... d_model"], readout: Readout
) -> Tensor:
    """`normed` is the final norm's output, and the logits are those before any cap."""
    tokens = torch.tensor(list(map(model.tokenizer.token_of, readout)), dtype=torch.long, device=logits.device)
    added = (normed.float() @ vectors_of(readout, normed.shape[-1]).to(normed.device).T).to(logits)
    return logits.index_add(-1, tokens, added) if added.requires_grad else logits.index_add_(-1, tokens, added)


def logits_from(model: Model, stream: Float[Tensor, "row d_model"], intervention: Intervention) -> Tensor:
    """The logits if the model ended with this residual stream, under the intervention's read-out and biases."""
    modules = model.modules
    normed = modules.final_norm(stream)
    logits = capped(with_readout(model, modules.unembedding(normed), normed, intervention.readout), modules.logit_cap)
    for text, bias in intervention.biases.items():
        logits[:, model.tokenizer.token_of(text)] += bias
    return logits
