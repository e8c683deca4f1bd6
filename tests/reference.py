"""The method done the slow and obvious way on plain transformers: one prompt at a time, whole vocabulary."""

from contextlib import ExitStack

import numpy as np
import torch
import transformers


def by_finite_difference(value_at, scale, step=0.01):
    return (value_at(scale + step) - value_at(scale - step)) / (2 * step)


class Reference:
    def __init__(self, folder):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
        self.model.requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.heads = self.model.config.get_text_config().num_attention_heads
        modules = {name: m for name, m in self.model.named_modules() if "vision" not in name}

        def ending(*names):
            return [m for name, m in modules.items() if name.endswith(names)]

        def gain(norm):
            return 1 + norm.weight if "Gemma" in type(norm).__name__ else norm.weight

        self.attention = ending("attn.c_proj", ".dense", "o_proj", "out_proj")
        self.mlp = ending("mlp.c_proj", "4h_to_h", "down_proj", "fc2", "fc_out")
        # Where a block's output is normed, that norm's gain, by the projection before it.
        self.gains = {}
        if after_mlp := ending("post_feedforward_layernorm"):
            norms = ending("post_attention_layernorm") + after_mlp
            self.gains = dict(zip(self.attention + self.mlp, map(gain, norms), strict=True))
        (norm,) = ending("ln_f", "final_layer_norm", "final_layernorm", "model.norm")
        lens = (self.model.get_output_embeddings().weight * gain(norm)).T.double()
        if isinstance(norm, torch.nn.LayerNorm):
            lens = lens - lens.mean(0)
        self.lens = lens - lens.mean(1, keepdim=True)

    def encode(self, text, bos=True):
        start = [self.tokenizer.bos_token_id] if bos and self.tokenizer.bos_token else []
        return start + self.tokenizer.encode(text, add_special_tokens=False)

    def steps(self, example):
        prompt, whole = self.encode(example.prompt), self.encode(example.prompt + example.answer)
        return [(whole[:place], whole[place]) for place in range(len(prompt), len(whole))]

    def slices(self, name):
        """The projection that a component feeds, and its columns there."""
        layer, number = map(int, name[1:].replace("N", "H").split("H"))
        if "N" in name:
            return self.mlp[layer], slice(number, number + 1)
        width = len(self.rows(self.attention[layer])) // self.heads
        return self.attention[layer], slice(number * width, (number + 1) * width)

    def rows(self, projection):
        rows = projection.weight.T if isinstance(projection, torch.nn.Linear) else projection.weight
        return rows.double() * self.gains.get(projection, 1)

    def run(self, tokens, scales=None, change=None):
        """Logits at every position, and each projection's input. `change(module, input)` edits in place."""
        seen = {}

        def hook(module, arguments):
            value = arguments[0].clone()
            for name, scale in (scales or {}).items():
                own, columns = self.slices(name)
                if own is module:
                    value[..., columns] *= scale
            if change:
                change(module, value[0])
            seen[module] = value[0]
            return value

        with ExitStack() as hooks:
            for module in self.attention + self.mlp:
                hooks.enter_context(module.register_forward_pre_hook(hook))
            return self.model(torch.tensor([tokens])).logits[0], seen

    def logits(self, tokens, scales=None):
        return self.run(tokens, scales)[0][-1]

    def lens_logits(self, name, seen):
        return self.lens_logits_of_each(name, [seen])[0]

    def lens_logits_of_each(self, name, runs):
        module, columns = self.slices(name)
        activations = torch.stack([seen[module][-1, columns] for seen in runs])
        return (activations.double() @ self.rows(module)[columns] @ self.lens).numpy()

    def block_divisor(self, name, seen):
        module, _ = self.slices(name)
        return float(module(seen[module][-1]).square().mean().sqrt()) if module in self.gains else 1.0

    def scored_names(self, candidates):
        names = [f"L{layer}H{head}" for layer in range(len(self.attention)) for head in range(self.heads)]
        for layer, module in enumerate(self.mlp):
            for neuron, static in enumerate((self.rows(module) @ self.lens).numpy()):
                if any(min((static > static[c]).sum(), (static < static[c]).sum()) < 50 for c in candidates):
                    names.append(f"L{layer}N{neuron}")
        return names

    def scores(self, task, tau, gate):
        """name -> (accuracy, recall, rate of promoting each sub-task's first answer), each by sub-task."""
        rows = [
            (e.subtask, self.run(tokens)[1], answer) for e in task.split("train") for tokens, answer in self.steps(e)
        ]
        candidates = {answer for example in task.examples for _, answer in self.steps(example)}
        firsts = [next(answer for own, _, answer in rows if own == subtask) for subtask in task.subtasks]
        found = {}
        for name in self.scored_names(candidates):
            results = {subtask: [] for subtask in task.subtasks}
            by_row = self.lens_logits_of_each(name, [seen for _, seen, _ in rows])
            for (subtask, _, answer), logits in zip(rows, by_row, strict=True):
                right = all(logits[answer] > logits[other] for other in candidates - {answer})
                passes = (logits > max(logits[list(candidates)])).sum() < 100
                promoted = (logits >= tau * logits.max()) & (logits.max() > 0)
                results[subtask].append([right and (passes or not gate), promoted[answer], *promoted[firsts]])
            means = np.array([np.mean(own, 0) for own in results.values()])
            found[name] = means[:, 0], means[:, 1], means[:, 2:]
        return found

    def greedy(self, tokens, count, scales=None):
        added = []
        while (
            len(added) < count
            and (token := int(self.logits(tokens + added, scales).argmax())) != self.tokenizer.eos_token_id
        ):
            added.append(token)
        return added
