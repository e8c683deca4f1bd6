"""Each experiment in one place: its question, its run and its answer. `registry.py` lists them."""
