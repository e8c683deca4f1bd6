from contextlib import ExitStack
from functools import cache
from urllib.parse import urljoin

import pytest

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.intervention import Intervention
from rasteer_core.study import Study, setup_of
from scripts.browser import serving
from tests.dashboard.driving import GPT2, IDLE, NO_ANIMATION, SMALL_SERVER, STREAMLIT_RUN, expect_margin, prompt_text
from tests.small import shrink_as_served


@pytest.fixture(scope="session")
def served(request, tiny, tmp_path_factory):
    """model -> a scanned study, and a server that has its cache."""
    with ExitStack() as servers:

        @cache
        def start(model):
            folder = request.getfixturevalue("gpt2_cache") if model == GPT2 else tmp_path_factory.mktemp("served")
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("RASTEER_CACHE", str(folder))
                if model != GPT2:
                    shrink_as_served(patch)
                (study := Study(model)).scan()
                server = servers.enter_context(serving(command=STREAMLIT_RUN if model == GPT2 else SMALL_SERVER))
            logs.append(server.log)
            return study, server

        logs = []
        yield start
        assert not any("Traceback" in log.read_text() for log in logs)


@pytest.fixture
def model(request, tiny, monkeypatch):
    """GPT-2 on the whole tasks, or a tiny model on small ones: here as in its server."""
    if request.node.get_closest_marker("real"):
        return GPT2
    shrink_as_served(monkeypatch)
    return str(tiny())


@pytest.fixture
def ranking(served, model):
    return served(model)[0].scan().rank()


@pytest.fixture
def expect_steered(served, model, ranking):
    """Wait until the page shows the margin that the top k give on its prompt."""

    def check(page, k, scale=1.5):
        plan = Intervention(ranking.top(k, scale).changes)
        true = predict(setup_of(served(model)[0]), Ask(prompt_text(page)), plan).compute()
        expect_margin(page, true.margin)

    return check


@pytest.fixture(scope="session")
def idle_tabs():
    """A tab that has shown the app has its scripts compiled, and opens it again for half of the work."""
    return []


@pytest.fixture
def visit(browser, idle_tabs, served, model):
    """Open an address in a browser profile of its own, with no cookies and nothing stored."""

    def with_model(address):
        return address if "model=" in address else f"{address}{'&' if '?' in address else '?'}model={model}"

    def put_away(page):
        page.evaluate("localStorage.clear(), sessionStorage.clear()")
        # A blank page would get a new process.
        page.goto(urljoin(page.url, IDLE))
        page.context.clear_cookies()
        page.context.clear_permissions()
        idle_tabs.append(page)

    def open_page(address, *network, size=(1366, 1400)):
        page = idle_tabs.pop() if idle_tabs else browser.new_page()
        undo.callback(put_away, page)
        for script in (NO_ANIMATION, *network):
            undo.enter_context(page.add_init_script(script))
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.set_default_timeout(120_000)
        page.goto(address if address.startswith("http") else served(model)[1].url + with_model(address))
        page.model = model
        return page

    with ExitStack() as undo:
        yield open_page
