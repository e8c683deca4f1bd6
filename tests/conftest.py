"""How the tests are shared among workers. The fixtures are in `fixtures.py`."""

import gc
import os
from collections import defaultdict
from statistics import fmean

import pytest

_NICENESS = 6


def pytest_configure(config):
    """The process that only hands out tests would keep the workers waiting while it imported torch."""
    if not config.getoption("numprocesses"):
        gc.disable()
        config.pluginmanager.import_plugin("tests.fixtures")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """The browser's tests are the longest group, and often wait. The others give way to them, and fill those gaps."""
    if not item.get_closest_marker("browser") and hasattr(os, "nice"):
        os.nice(max(0, _NICENESS - os.nice(0)))


def pytest_runtest_logfinish():
    """Garbage is collected between tests, and no collection walks again what imports and earlier tests have left."""
    gc.collect()
    gc.freeze()


def group_of(item):
    """A file's tests share caches and go to one worker. So do those that share a server, or GPT-2's scan."""
    is_browser = item.get_closest_marker("browser")
    if "gpt2_cache" in item.fixturenames or (is_browser and item.get_closest_marker("real")):
        return "gpt2"
    return "browser" if is_browser else item.module.__name__


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The groups of long tests start first, so that the workers end together."""
    is_long = defaultdict(list)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        is_long[group_of(item)].append(any(map(item.get_closest_marker, ("real", "browser", "slow", "sandbox"))))
    items.sort(key=lambda item: (-fmean(is_long[group_of(item)]), group_of(item)))
