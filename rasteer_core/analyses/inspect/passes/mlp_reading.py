"""What one whole MLP writes on a prompt, and what feeds that."""

from rasteer_core.engine.forward import run
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Logits


def lens_logits(runner: Runner, tokens: Tokens, intervention: Intervention, layer: int) -> Logits:
    model = runner.model
    batch = pad_rows([tokens])

    def work() -> Logits:
        m = run(runner, batch, [intervention], record=True, logits=False).m[layer][0]
        return to_host(runner.lens(m @ model.neuron_weights(layer).to(m)))

    return runner.call(work)
