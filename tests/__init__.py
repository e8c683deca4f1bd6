import gc
import os

# As the `rasteer` command does: importing torch makes a million objects that live to the end.
gc.set_threshold(200_000)

# The workers share the cores. This is set before torch and numpy start their pools, and servers inherit it.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
