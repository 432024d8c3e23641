"""The pytest plugin of run.py: it leaves out the tests that have an outcome, records the rest, and ends a hang."""

import faulthandler
from pathlib import Path

import pytest
from journal import Journal


def pytest_addoption(parser):
    parser.addoption("--journal", type=Path)
    parser.addoption("--unless-passed-in", type=Path)
    parser.addoption("--seconds", type=float)


def pytest_configure(config):
    config.pluginmanager.register(Recorder(config.option))


def name_of(test):
    """Without the folder, which depends on where pytest finds its configuration."""
    path, separator, rest = test.nodeid.partition("::")
    return Path(path).name + separator + rest


def summary(report):
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else str(report.longrepr[2] if report.skipped else report.longrepr)
    return " ".join(text.split())[:1000]


class Recorder:
    def __init__(self, options):
        self.options = options
        self.journal = Journal(options.journal)
        self.log = options.journal.with_suffix(".log").open("a")
        self.outcome = None

    def pytest_unconfigure(self):
        self.log.close()

    def pytest_collectreport(self, report):
        if report.failed:
            self.journal.record(name_of(report), "failed", summary(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        done = self.journal.outcomes()
        items[:] = [item for item in items if name_of(item) not in done]
        if self.options.unless_passed_in:
            others = Journal(self.options.unless_passed_in).outcomes()
            items[:] = [item for item in items if others.get(name_of(item), ("passed",))[0] != "passed"]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.journal.record(name_of(item), "started")
        self.outcome = ("passed", "")
        faulthandler.dump_traceback_later(self.options.seconds, exit=True, file=self.log)
        try:
            result = yield
        finally:
            faulthandler.cancel_dump_traceback_later()
        self.journal.record(name_of(item), *self.outcome)
        return result

    def pytest_runtest_logreport(self, report):
        if report.failed or (report.skipped and self.outcome[0] == "passed"):
            self.outcome = (report.outcome, summary(report))
