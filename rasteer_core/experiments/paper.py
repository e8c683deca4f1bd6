"""Figures published in Rai, Miller, Moran and Yao (NeurIPS 2025), to set beside ours. None is ever shown as ours."""

import pandas as pd

from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.analyses.steer.evaluation import Outcomes

CITATION = (
    "Rai, Miller, Moran and Yao. Failure by Interference: Language Models Make Balanced Parentheses Errors When "
    "Faulty Mechanisms Overshadow Sound Ones. NeurIPS 2025, arXiv:2507.00322."
)

# Unsteered accuracy in % on 1- to 4-paren; then heads, and neurons, with generality 1 to 4.
_PARENTHESES = {
    "openai-community/gpt2": ((100, 100, 49, 0), (11, 1, 0, 0), (155, 0, 0, 0)),
    "openai-community/gpt2-medium": ((100, 100, 93, 0), (10, 2, 0, 0), (235, 0, 0, 0)),
    "openai-community/gpt2-large": ((100, 100, 88, 0), (18, 4, 0, 0), (365, 1, 0, 0)),
    "openai-community/gpt2-xl": ((100, 100, 0, 0), (38, 3, 1, 0), (626, 3, 0, 0)),
    "codellama/CodeLlama-7b-hf": ((99, 100, 98, 87), (27, 6, 0, 1), (852, 6, 0, 0)),
    "meta-llama/Llama-2-7b-hf": ((100, 100, 100, 1), (18, 2, 0, 0), (391, 5, 0, 0)),
    "EleutherAI/pythia-6.9b": ((100, 100, 100, 83), (23, 4, 0, 0), (1893, 2, 0, 0)),
}
# (model, top-k heads) -> test accuracy in %, by sub-task.
_STEERED = {
    ("openai-community/gpt2", 60): {"4-paren": 16.8},
    ("Qwen/Qwen2.5-3B", 0): {"3-paren": 92.66, "4-paren": 46.66},
    ("Qwen/Qwen2.5-3B", 20): {"3-paren": 98.0, "4-paren": 77.33},
}
# Accuracy in % before and after steering, for add, subtract, multiply and divide.
_ARITHMETIC = {
    "openai-community/gpt2-xl": ((0, 0), (0, 0), (17.5, 17.5), (19.66, 23.66)),
    "EleutherAI/pythia-6.9b": ((25.41, 31.66), (0, 2.5), (14.41, 34.66), (19.91, 34.75)),
    "EleutherAI/pythia-12b": ((17.33, 24.66), (6, 7.33), (8, 21), (27, 36.33)),
    "meta-llama/Meta-Llama-3-8B": ((82.33, 84.33), (87.91, 88), (74.08, 80.08), (78.16, 79.91)),
}
# Pass@1 in % before and after steering the top 20 heads.
HUMANEVAL = {
    "openai-community/gpt2": (0.0, 0.0),
    "codellama/CodeLlama-7b-hf": (30.48, 29.87),
    "meta-llama/Llama-2-7b-hf": (11.58, 17.07),
    "EleutherAI/pythia-6.9b": (10.36, 10.97),
    "Qwen/Qwen2.5-3B": (33.53, 35.36),
}


def published_counts(model: str) -> dict[str, tuple[int, ...]]:
    """How many heads and neurons have generality 1 to 4 on parentheses. It is empty for a model not in the paper."""
    return dict(zip(("heads", "neurons"), _PARENTHESES[model][1:], strict=True)) if model in _PARENTHESES else {}


def published_steering(model: str, top_k: int) -> dict[str, float]:
    return _STEERED.get((model, top_k), {})


def beside_the_paper(
    ranking: Ranking, unsteered: Outcomes, curve: pd.DataFrame | None = None, arithmetic: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Our figures beside the paper's, for whatever it reports on this model. It may be empty."""
    model = ranking.provenance["model"]
    rows: list[tuple[str, float, float]] = []
    if ranking.provenance["task"] == "parentheses":
        if model in _PARENTHESES:
            accuracy = _PARENTHESES[model][0]
            for (name, ours), theirs in zip(unsteered.accuracy.items(), accuracy, strict=True):
                rows.append((f"Unsteered {name}, %", 100 * ours, theirs))
            for kind, own in published_counts(model).items():
                ours_by_level = ranking.generality_counts[kind]
                rows += [(f"{kind.title()} with generality {i}", ours_by_level[i], n) for i, n in enumerate(own, 1)]
        for row in [] if curve is None else curve[curve["series"] == "heads"].to_dict("records"):
            if published := published_steering(model, row["top_k"]).get(row["subtask"]):
                rows.append((f"Top {row['top_k']} heads, {row['subtask']}, %", 100 * row["accuracy"], published))
    if arithmetic is not None and model in _ARITHMETIC:
        for (operation, table), pair in zip(arithmetic.groupby("subtask", sort=False), _ARITHMETIC[model], strict=True):
            for row, published in zip(table.to_dict("records"), pair, strict=False):
                rows.append((f"{operation}, {row['series']}, %", 100 * row["accuracy"], published))
    return pd.DataFrame(rows, columns=["figure", "ours", "the paper's"]).round(2)
