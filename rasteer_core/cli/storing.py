"""export, warm and cache."""

import json
from argparse import Namespace
from collections import Counter

import pandas as pd

from rasteer_core import warming
from rasteer_core.backend.catalog import canonical_name
from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output, records
from rasteer_core.display import size_label
from rasteer_core.plan import Plan
from rasteer_core.store.bundle import export_bundle, import_bundle
from rasteer_core.store.results import FORMAT, Store, model_prefix, open_store
from rasteer_core.study import workbench_of


def export(arguments: Namespace) -> Output:
    plan = Plan.load(arguments.plan)
    study = study_of(arguments)
    path = study.export(plan, arguments.out)
    provenance = workbench_of(study).provenance("export", {"scales": dict(plan.scales)})
    return Output({"path": str(path), "provenance": provenance}, [f"Wrote the steered model to {path}."])


def warm(arguments: Namespace) -> Output:
    # All are opened first, so that a misspelt name stops the command before the long work.
    benches = [workbench_of(study_of(arguments, model)) for model in arguments.models]
    for bench in benches:
        warming.warm(bench, experiments=arguments.experiments)
        bench.engine.release()
    fields = {"models": [bench.provenance("warm", {}) for bench in benches], "provenance": {"format": FORMAT}}
    return Output(fields, [f"{bench.name} is ready, and needs no network." for bench in benches])


def cache(arguments: Namespace) -> Output:
    store, action = open_store(), arguments.action
    if action == "export":
        count = export_bundle(store, canonical_name(arguments.model), arguments.file)
        output = Output({"entries": count}, [f"Wrote {count} results to {arguments.file}."])
    elif action == "import":
        model, count = import_bundle(store, arguments.file)
        output = Output({"model": model, "entries": count}, [f"Added {count} results for {model}."])
    else:
        output = _clear(store, arguments.model) if action == "clear" else _info(store)
    output.fields["provenance"] = {"format": FORMAT}
    return output


def _clear(store: Store, model: str | None) -> Output:
    before = store.disk.size()
    if model is None:
        store.disk.clear()
    else:
        for key in store.disk.keys(model_prefix(canonical_name(model))):
            store.disk.delete(key)
    store.forget()
    freed = max(0, before - store.disk.size())
    return Output({"freed_bytes": freed}, [f"Freed {size_label(freed)}. Downloaded weights are untouched."])


def _info(store: Store) -> Output:
    disk, warmed = store.disk, warming.warmed_models(store)
    counts = Counter(json.JSONDecoder().raw_decode(key)[0] for key in disk.keys('"'))
    table = pd.DataFrame(
        [(name, n, name in warmed) for name, n in counts.items()], columns=["model", "entries", "warmed"]
    )
    fields = {
        "folder": str(disk.folder.parent),
        "bytes": disk.size(),
        "limit_bytes": disk.limit,
        "models": records(table),
    }
    summary = f"{disk.folder.parent} holds {size_label(disk.size())}, of at most {size_label(disk.limit)}."
    return Output(fields, [summary, table] if counts else [summary])
