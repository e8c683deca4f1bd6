"""Streamlit's command, with small tasks. A model does not load while a file FOLDER.held lies beside its folder."""

import gc
import os
import time

import pytest
from streamlit.web.cli import main

from rasteer_core.engine.weights import Weights
from tests.small import shrink_as_served

load = Weights.load


def load_unless_held(weights):
    while os.path.exists(f"{weights.source.name}.held"):
        time.sleep(0.1)
    return load(weights)


if __name__ == "__main__":
    shrink_as_served(pytest.MonkeyPatch())
    Weights.load = load_unless_held
    gc.freeze()
    main()
