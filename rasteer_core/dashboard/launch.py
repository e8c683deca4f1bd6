"""Run Streamlit's own command in this process."""

import runpy
import sys
from pathlib import Path

from streamlit import net_util


def forbid_address_lookup() -> None:
    """Streamlit asks an outside service for this machine's public address, and no setting fully stops it."""
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]


def launch(script: Path, flags: list[str]) -> None:
    forbid_address_lookup()
    sys.argv = ["streamlit", "run", str(script), *flags]
    runpy.run_module("streamlit", run_name="__main__", alter_sys=False)
