"""Show, clear or move stored results."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter

import pandas as pd

from rasteer_core.cli.arguments import shared_options
from rasteer_core.cli.output import Output, records
from rasteer_core.engine.models.catalog import canonical_name
from rasteer_core.engine.store.bundle import export_bundle, import_bundle
from rasteer_core.engine.store.cache import FORMAT, Store, model_prefix, open_store
from rasteer_core.teaching.warming import warmed_models
from rasteer_core.text.labels import size_label
from rasteer_core.version import VERSION

OPTIONS = ""


def add_arguments(parser: ArgumentParser) -> None:
    shared = shared_options()
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("info", help="show what is stored", parents=[shared["json"]])
    clear = actions.add_parser("clear", help="delete stored results", parents=[shared["json"]])
    clear.add_argument("model", metavar="MODEL", nargs="?", help="only this model's")
    pack = actions.add_parser(
        "export", help="write a model's results as one file", parents=[shared["model"], shared["json"]]
    )
    pack.add_argument("file", metavar="FILE")
    actions.add_parser("import", help="add such a file's results", parents=[shared["json"]]).add_argument(
        "file", metavar="FILE"
    )


def run(arguments: Namespace) -> Output:
    store, action = open_store(), arguments.action
    if action == "export":
        count = export_bundle(store, canonical_name(arguments.model), arguments.file)
        output = Output({"entries": count}, [f"Wrote {count} results to {arguments.file}."])
    elif action == "import":
        model, count = import_bundle(store, arguments.file)
        output = Output({"model": model, "entries": count}, [f"Added {count} results for {model}."])
    else:
        output = _clear(store, arguments.model) if action == "clear" else _info(store)
    output.fields["provenance"] = {"format": FORMAT, "version": VERSION}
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
    disk, warmed = store.disk, warmed_models(store)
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
