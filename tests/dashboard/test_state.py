"""The view in the URL, the policy, and the job pool."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rasteer_core import RasteerError
from rasteer_core.dashboard.panels.plan_strip import plan_name
from rasteer_core.dashboard.state import job_pool
from rasteer_core.dashboard.state.job_pool import Owner
from rasteer_core.dashboard.state.jobs import Jobs
from rasteer_core.dashboard.state.person import Person
from rasteer_core.dashboard.state.policy import is_restricted
from rasteer_core.dashboard.state.view import View, from_query, to_query
from rasteer_core.engine.progress import current_progress
from rasteer_core.engine.scheduler import SCHEDULER

NAMES = [field.name for field in fields(View)]
views = st.builds(
    lambda **values: View(**values),
    model=st.text(),
    prompt=st.none() | st.text(),
    expect=st.text(),
    bos=st.booleans(),
    k=st.integers(0, 60),
    scale=st.floats(1, 2),
    tau=st.floats(0.4, 0.9),
    hand=st.dictionaries(st.sampled_from(["L9H10", "L0N7", "L1H1"]), st.floats(0, 100)),
    component=st.sampled_from([None, "L6N705"]),
)


@given(views)
@pytest.mark.slow
def test_a_view_survives_its_url(view):
    assert from_query(to_query(view)) == (view, [])


@given(
    st.dictionaries(
        st.sampled_from([*NAMES, "utm_source"]), st.text() | st.sampled_from(["nan", "-1", "1e999", "L1H1xx"])
    )
)
def test_any_url_gives_a_view_that_can_be_used(query):
    view, _ = from_query(query)
    assert from_query(to_query(view)) == (view, [])
    assert view.scoring(True).promotion_threshold == view.tau


@pytest.mark.parametrize(
    ("name", "value"),
    [("k", "61"), ("k", "2.5"), ("scale", "nan"), ("hand", "L1H1x-1"), ("task", "rows.csv"), ("gate", "yes")],
)
def test_a_bad_value_gives_a_notice_and_the_default(name, value):
    view, (notice,) = from_query({name: value, "kind": "both"})
    assert view == View(kind="both")
    assert name in notice


@pytest.mark.parametrize(
    ("host", "mode", "restricted"),
    [
        ("127.0.0.1", "", False),
        ("::1", "", False),
        ("localhost", "classroom", True),
        ("0.0.0.0", "", True),
        (None, "", True),
        ("lab.example", "", True),
        ("0.0.0.0", "unrestricted", False),
    ],
)
def test_any_address_but_loopback_is_restricted(monkeypatch, host, mode, restricted):
    monkeypatch.setenv("RASTEER_MODE", mode)
    assert is_restricted(host) == restricted


def until(event):
    def compute():
        while not event.wait(0.01):
            current_progress().check()
        return "finished"

    return compute


def tab(person):
    return Owner(person, lambda: True)


def test_jobs_are_shared_queued_and_capped_for_a_person_in_any_tab():
    pool, finish = job_pool.JobPool(at_once=1, each=2), threading.Event()
    first, second, third = (pool.request(tab(who), key, key, until(finish)) for who, key in ("a1", "a2", "b3"))
    assert pool.request(tab("b"), "1", "1", lambda: "computed twice") is first
    assert [pool.place(job) for job in (first, second, third)] == [0, 1, 2]
    with pytest.raises(RasteerError, match="limit"):
        pool.request(tab("a"), "4", "4", until(finish))
    finish.set()
    assert all(job.done.wait(30) and job.value == "finished" for job in (first, second, third))


@pytest.mark.parametrize("leaves", [False, True])
def test_a_job_that_nobody_waits_for_is_dropped(monkeypatch, leaves):
    monkeypatch.setattr(job_pool, "_ABSENCE_SECONDS", 0)
    pool = job_pool.JobPool(at_once=1, each=2)
    job = pool.request(owner := Owner("a", lambda: not leaves), "key", "label", until(threading.Event()))
    if not leaves:
        pool.release(owner, job)
    assert job.done.wait(30)
    assert (job.value, job.error) == (None, None)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"k": 5}, "Top 5 heads × 1.5"),
        ({"k": 1, "scale": 2.0, "kind": "neurons"}, "Top 1 neuron × 2"),
        ({"k": 60, "rank": "patching"}, "Top 12 heads by patching × 1.5"),
        ({"hand": {"L0H1": 0.5}}, "L0H1 × 0.5"),
        ({"hand": {f"L0H{head}": 2 for head in range(4)}}, "4 scales set by hand"),
        ({"hand": {"L0H1": 0.5}, "origin": "fitted"}, "The fitted plan"),
        ({"biases": {")": 1.0}, "bias": 1.0, "origin": "loaded"}, "The loaded plan"),
        ({"biases": {")": 1.0}, "bias": 0.5, "origin": "fitted"}, "The fitted plan, with token biases at 50%"),
        ({"bias": 1.0}, "Token biases at 100%"),
    ],
)
def test_a_plan_is_named_for_what_it_is(settings, name):
    assert plan_name(View(**settings), ranked=12) == name


def test_a_move_that_a_later_one_replaced_is_never_run(monkeypatch):
    monkeypatch.setattr("streamlit.stop", lambda: None)
    own, ran, busy, release = Jobs(Person("a")), [], threading.Event(), threading.Event()
    with ThreadPoolExecutor(3) as threads:
        threads.submit(SCHEDULER.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        for count, move in enumerate(("first", "second"), 1):
            own.begin_run()
            threads.submit(own.at_once, partial(SCHEDULER.run, partial(ran.append, move)))
            while SCHEDULER.interactive_waiting() < count:
                release.wait(0.01)
        release.set()
    assert ran == ["second"]
