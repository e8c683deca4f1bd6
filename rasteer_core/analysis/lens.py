"""The logit lens: what a vector in the residual stream says about each token.

U is the unembedding with the final norm's gain folded in, centred over d_model for a LayerNorm, then centred
over the vocabulary. It is never built: the first two steps are applied to the vectors (`fold`), and the last
shifts all of a vector's logits by one number (`offset`). So the model's own unembedding is read in tiles, and
no copy of it is held. Logits that still lack the shift are called raw.
"""

from collections.abc import Iterator

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.backend.decomposition import is_centred
from rasteer_core.backend.model import Model

_CPU_TILE = 2048


class Lens:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.vocabulary_size = len(model.unembedding)
        self._gain = model.final_norm.weight.to(model.device).float()
        self._mean = torch.stack([rows.sum(0) for _, rows in self.tiles()]).sum(0) / self.vocabulary_size

    def fold(self, vectors: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        vectors = vectors.to(self.model.device).float()
        return (vectors - vectors.mean(-1, keepdim=True) if is_centred(self.model) else vectors) * self._gain

    def offset(self, folded: Float[Tensor, "... d_model"]) -> Float[Tensor, "..."]:
        return folded @ self._mean

    def rows(self, tokens: Int[Tensor, " token"]) -> Float[Tensor, "token d_model"]:
        return self.model.unembedding[tokens].float()

    def tiles(self) -> Iterator[tuple[int, Float[Tensor, "token d_model"]]]:
        """Runs of the vocabulary, each with its first token. On a CPU their products stay in its cache."""
        size = self.model.chunk_tokens * 16
        size = min(size, _CPU_TILE) if self.model.device.type == "cpu" else size
        for start in range(0, self.vocabulary_size, size):
            yield start, self.model.unembedding[start : start + size].float()

    def logits(self, folded: Float[Tensor, "few d_model"]) -> Float[Tensor, "few vocabulary"]:
        return torch.cat([folded @ rows.T for _, rows in self.tiles()], -1) - self.offset(folded)[:, None]

    def loudest_tokens(self, count: int) -> Int[Tensor, " token"]:
        """The tokens with the largest norm in U, which most often top a vector's logits."""
        norms = torch.cat([((rows - self._mean) * self._gain).norm(dim=-1) for _, rows in self.tiles()])
        return norms.topk(min(count, self.vocabulary_size)).indices


def count_above(values: Float[Tensor, "row token"], bars: Float[Tensor, " row"]) -> Float[Tensor, " row"]:
    """How many values in each row are strictly higher than its bar. Floats sum faster than booleans."""
    return torch.gt(values, bars[:, None], out=torch.empty_like(values)).sum(-1)


def places_in_tile(tokens: list[int], start: int, size: int) -> list[int]:
    return [token - start for token in tokens if start <= token < start + size]
