"""A pytest plugin that ends a run with one line on what could not run, and why. `make test` loads it."""

from collections import Counter

import pytest

FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


def closing_line(stats, finished):
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in stats.get("skipped", []))
    reasons.update("see the errors above" for report in stats.get("error", []) if report.when != "teardown")
    parts = [f"{count} test{'s' * (count > 1)} ({' '.join(reason.split())})" for reason, count in reasons.most_common()]
    if not finished:
        parts.append("whatever was left when the run stopped")
    return f"Not run: {'; '.join(parts)}." if parts else "Ran every test that was selected."


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session, exitstatus):
    """The outermost wrapper, so that the line follows pytest's own count."""
    yield
    config = session.config
    if not hasattr(config, "workerinput") and not config.option.collectonly and session.testscollected:
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        terminal.write_line(closing_line(terminal.stats, exitstatus in FINISHED and not session.shouldfail))
