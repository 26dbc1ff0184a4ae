"""Waiting for a condition, with a deadline."""

import time


def eventually(condition, timeout=60.0, describe=None):
    """Return the first true result of `condition`. At the deadline fail, adding what `describe` returns."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {result!r} after {timeout} s. {describe() if describe else ''}")
        time.sleep(0.05)
    return result
