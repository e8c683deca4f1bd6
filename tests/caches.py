"""Carry results from one test's cache to another's, so that they are computed once."""

from rasteer_core.engine.store.cache import open_store


def stored_entries():
    disk = open_store().disk
    return {key: disk.read(key) for key in disk.keys("")}


def store_entries(entries):
    for key, data in entries.items():
        open_store().disk.write(key, data)
