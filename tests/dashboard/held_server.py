"""Streamlit's command, with models that load only once the file named by GATE exists."""

import os
import time

from streamlit.web.cli import main

from rasteer_core.engine.weights import Weights

load = Weights.load


def load_after_the_gate(weights):
    while not os.path.exists(os.environ["GATE"]):
        time.sleep(0.1)
    return load(weights)


if __name__ == "__main__":
    Weights.load = load_after_the_gate
    main()
