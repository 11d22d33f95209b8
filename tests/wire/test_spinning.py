"""Spinning costs little where it does not pay."""

import pytest

from xcluster.wire.spinning import MAX_SKIPS, Spinner

READY = [(3, 1)]


def test_it_gives_what_becomes_ready():
    assert Spinner(lambda: READY, lambda: True).spin() == READY


def test_it_never_looks_while_no_core_is_spare():
    spinner = Spinner(lambda: pytest.fail("it looked"), lambda: False)
    assert not any(spinner.spin() for _ in range(1000))


def test_it_ends_though_the_clock_stands_still(monkeypatch):
    monkeypatch.setattr("xcluster.wire.spinning.perf_counter", lambda: 1.0)
    assert Spinner(list, lambda: True).spin() is None


def test_waits_that_outlast_it_make_it_rare_and_one_success_brings_it_back():
    looks, ready = [], []
    spinner = Spinner(lambda: looks.append(wait) or ready, lambda: True)
    for wait in range(10 * MAX_SKIPS):  # noqa: B007
        assert spinner.spin() is None
    assert len(set(looks)) < 20
    ready += READY
    answers = [spinner.spin() for _ in range(2 * MAX_SKIPS)]
    assert answers[MAX_SKIPS:] == [READY] * MAX_SKIPS
