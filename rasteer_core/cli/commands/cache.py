"""Show, clear or move stored results."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter

import pandas as pd

from rasteer_core.cli.arguments import shared_options
from rasteer_core.cli.inputs import task_options
from rasteer_core.cli.output import Output
from rasteer_core.engine.models.catalog import canonical_name
from rasteer_core.engine.store.bundle import import_bundle
from rasteer_core.engine.store.cache import FORMAT, Store, model_prefix, open_store
from rasteer_core.tasks.registry import load_task
from rasteer_core.teaching.sharing import export_results, give_to_folder
from rasteer_core.teaching.warming import warmed_models
from rasteer_core.text.labels import counted, quoted, size_label
from rasteer_core.version import VERSION

OPTIONS = ""


def add_arguments(parser: ArgumentParser) -> None:
    shared = shared_options()
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("info", help="show what is stored", parents=[shared["json"]])
    clear = actions.add_parser("clear", help="delete stored results", parents=[shared["json"]])
    clear.add_argument("model", metavar="MODEL", nargs="?", help="only this model's")
    pack = actions.add_parser(
        "export",
        help="write a model's results as one file",
        description="Write a model's results on built-in tasks and example prompts. To add those on a file of your "
        "own, with its text, give it as --task with the options that it was run with.",
        parents=[shared["model"], shared["task"], shared["json"]],
    )
    pack.add_argument("file", metavar="FILE")
    pack.add_argument(
        "--all", action="store_true", help="write every result: typed prompts, your own files and folders' paths too"
    )
    unpack = actions.add_parser("import", help="add such a file's results", parents=[shared["json"]])
    unpack.add_argument("file", metavar="FILE")
    unpack.add_argument("--folder", help="your copy of the model's folder, where it is not on the hub")


def run(arguments: Namespace) -> Output:
    store = open_store()
    if arguments.action == "export":
        output = _export(store, arguments)
    elif arguments.action == "import":
        model, count = import_bundle(store, arguments.file)
        model = give_to_folder(store, model, arguments.folder) if arguments.folder else model
        output = Output({"model": model, "entries": count}, [f"Added the results of {model}, in {count} entries."])
    else:
        output = _clear(store, arguments.model) if arguments.action == "clear" else _info(store)
    output.fields["provenance"] = {"format": FORMAT, "version": VERSION}
    return output


def _export(store: Store, arguments: Namespace) -> Output:
    task = load_task(**task_options(arguments))
    shared = export_results(store, canonical_name(arguments.model), arguments.file, task, arguments.all)
    rows = [(name, shared.written[name], shared.left_out[name]) for name in shared.written + shared.left_out]
    table = pd.DataFrame(rows, columns=["task", "written", "left_out"])
    prompts = sorted(shared.prompts)
    written = f"Wrote {counted(shared.written.total(), 'result')} of {shared.model} to {arguments.file}."
    shown: list[str | pd.DataFrame] = [written, table]
    shown += ["They are on these prompts too:", *map(quoted, prompts)] if prompts else []
    if shared.left_out:
        shown.append(
            "Those left out hold text of your own: a file's, or a prompt typed under that task. --task FILE adds one "
            "file's, given the options that it was run with, and --all adds everything."
        )
    return Output({"model": shared.model, "entries": shared.entries, "tasks": table, "prompts": prompts}, shown)


def _clear(store: Store, model: str | None) -> Output:
    before = store.disk.size()
    if model is None:
        store.disk.clear()
    store.delete("" if model is None else model_prefix(canonical_name(model)))
    freed = max(0, before - store.disk.size())
    return Output({"freed_bytes": freed}, [f"Freed {size_label(freed)}. Downloaded weights are untouched."])


def _info(store: Store) -> Output:
    disk = store.disk
    warmed = warmed_models(store)
    counts = Counter(json.JSONDecoder().raw_decode(key)[0] for key in disk.keys('"'))
    table = pd.DataFrame(
        [(name, n, name in warmed) for name, n in counts.items()], columns=["model", "entries", "warmed"]
    )
    fields = {
        "folder": str(disk.folder.parent),
        "bytes": disk.size(),
        "limit_bytes": disk.limit,
        "models": table,
    }
    summary = f"{disk.folder.parent} holds {size_label(disk.size())}, of at most {size_label(disk.limit)}."
    return Output(fields, [summary, table] if counts else [summary])
