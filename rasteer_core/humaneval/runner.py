"""What Python runs inside the sandbox. It is passed as text, so it may use only the standard library."""

import json
import os
import random
import sys
import types


def main() -> None:
    import resource  # Absent on Windows, where this module must still import.

    request = json.load(sys.stdin)
    report = request["report"]
    proof = request["proof"].encode()
    for name, value in request["limits"].items():
        limit = getattr(resource, name)
        hard = resource.getrlimit(limit)[1]
        value = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (value, value))
    random.seed(0)  # Some of HumanEval's checks draw their inputs.
    # Not "__main__": as in the reference harness, a completion's demo block stays unrun.
    module = sys.modules["solution"] = types.ModuleType("solution")
    os.write(report, b"started\n")
    try:
        exec(compile(request["source"], "solution.py", "exec"), vars(module))
        os.write(report, proof)
    except BaseException as error:
        os.write(report, f"{type(error).__name__}: {error}"[:200].encode(errors="replace"))
    os._exit(0)  # Skip whatever the program left for interpreter shutdown.


if __name__ == "__main__":
    main()
