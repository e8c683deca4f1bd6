"""The settings of a fit (our extension). `analyses/fit` has its steps."""

from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from rasteer_core.errors import RasteerError, require_choice, require_count, require_type

LEARNED = ("scales", "biases", "both", "readout")


@dataclass(frozen=True)
class Recipe:
    """The first four are the user's. The rest were chosen on train and dev with GPT-2 Small."""

    steps: int = 120
    max_heads: int | None = None
    # The most that perplexity may rise, on prose and on code.
    max_cost: float = 0.05
    learn: str = "scales"
    # The share of it that the fit uses. The rest is room for text that it never saw.
    spent: float = 0.8
    # On every sub-task.
    target_accuracy: float = 0.95
    # The loss is KL + ½ ridge × Σ log² scale + ½ penalty × the mean of (margin − each prompt's)², where that is short.
    margin: float = 0.4
    penalty: float = 60.0
    ridge: float = 0.004

    def __post_init__(self) -> None:
        require_choice("What to learn", self.learn, LEARNED)
        require_count("The number of steps", self.steps, 1, 100_000)
        if self.max_heads is not None:
            require_count("The number of heads", self.max_heads, 1, 100_000)
        require_type("The most cost", self.max_cost, Real, "a number")
        if not 0.001 <= self.max_cost <= 1:
            raise RasteerError(
                f"The most cost must be a share between 0.001 and 1, such as 0.05 for 5%, not {self.max_cost}."
            )

    @property
    def allowed_cost(self) -> float:
        return self.spent * self.max_cost

    @property
    def settings(self) -> dict[str, Any]:
        """For a cache key. A fit of scales alone is stored with no word on what it learns."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("learn", "scales")}
