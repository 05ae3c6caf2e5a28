"""A pytest plugin for `make windows`: it skips a test at the point where that needs Linux."""

import re
from asyncio.subprocess import Process
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
LACKING = re.compile(r"module '(signal|os|socket|select)' has no attribute|No module named")
REFUSED = re.compile("no local socket|(cannot run|no program) 'sh'")


@pytest.fixture(autouse=True, scope="session")
def _without_linux():
    from examples.servers import Server
    from tests.processes import Child

    Server.__init__ = lambda *_, **__: pytest.skip("needs PostgreSQL or nats-server")
    Child.terminate = Process.send_signal = lambda *_: pytest.skip("needs signals")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Only if the test itself asked for it. Where the product does, the test fails."""
    report = yield
    if error := report.failed and call.excinfo:
        in_test = Path(error.traceback[-1].path).is_relative_to(TESTS)
        if (in_test and LACKING.match(str(error.value))) or REFUSED.search(str(error.value)):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1], str(error.value))
    return report
