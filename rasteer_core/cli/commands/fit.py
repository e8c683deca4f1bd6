"""Learn scales for heads, biases for tokens, both, or a read-out (our extension, not RaSTEER)."""

from argparse import ArgumentParser, Namespace
from decimal import Decimal

from rasteer_core.analyses.fit.fit import LABEL
from rasteer_core.cli.commands.steer import tested
from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output
from rasteer_core.errors import RasteerError
from rasteer_core.method.recipe import LEARNED, Recipe
from rasteer_core.text.saving import check_writable

OPTIONS = "model json run task controls"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--save", metavar="FILE", required=True)
    parser.add_argument(
        "--steps", type=int, default=Recipe.steps, help="the most rounds; it ends sooner once it stops improving"
    )
    parser.add_argument(
        "--learn",
        choices=LEARNED,
        default=Recipe.learn,
        help="default scales; readout changes the answers' unembedding rows",
    )
    parser.add_argument("--max-heads", type=int, metavar="N", help="the most heads that may change")
    parser.add_argument(
        "--max-cost", default="5%", metavar="SHARE", help="the most that perplexity may rise: 5%% (the default) or 0.05"
    )


def run(arguments: Namespace) -> Output:
    check_writable(arguments.save)
    recipe = Recipe(arguments.steps, arguments.max_heads, _share(arguments.max_cost))
    study = study_of(arguments)
    found = study.fit(steps=recipe.steps, max_heads=recipe.max_heads, max_cost=recipe.max_cost, learn=arguments.learn)
    output = tested(study, found.plan, arguments, [LABEL, *([] if found.reached else [found.sentence])])
    outcome = {"sentence": found.sentence, "reached": found.reached, "accuracy": found.accuracy, "cost": found.cost}
    output.fields["fit"] = outcome | {"max_cost": found.provenance["settings"].get("max_cost")}
    output.fields["methods"] = found.methods
    output.shown[:0] = [found.sentence] * found.reached
    # The bound is held on dev text, so other text can still exceed it.
    output.warnings += [
        f"On held-out {row['text']} the plan costs {row['change']:.1%}, which is over the limit that it kept on dev "
        "text. A lower --max-cost leaves more room."
        for row in output.fields.get("perplexity", [])
        if found.cost and row["change"] > recipe.max_cost
    ]
    return output


def _share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        # As a decimal, so that 2.2% and 0.022 are one float and find the same stored fit.
        return float(Decimal(number) / (1 if number == text.strip() else 100))
    except (ArithmeticError, ValueError):
        raise RasteerError(f"--max-cost must be a share, such as 5% or 0.05, not {text!r}.") from None
