"""A pytest plugin for `make windows`: it skips a test at the point where that needs Linux."""

import re
from asyncio.subprocess import Process
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
LACKING = re.compile(r"module '(signal|os|socket|select)' has no attribute|No module named")
REFUSED = re.compile("no local socket|(cannot run|no program) 'sh'")
FOR_LINUX = {
    "test_a_forked_child_is_told_to_connect_anew_and_can_exit": "fork",
    "test_a_signal_handler_may_close_the_node_amid_a_publish": "signals",
    "test_secrets_are_made_once_and_kept_from_other_accounts": "the modes of files",
    "test_a_stalled_pipe_keeps_the_link_and_the_account": "signals",
    "test_a_request_fails_when_its_responder_is_killed": "to probe the port of a QUIC client",
    "test_an_instant_responder_is_never_missed": "more speed than Wine has",
    "test_sub_outlives_a_restart_and_ends_with_its_reader": "poll, to see an idle pipe close",
}


def pytest_runtest_setup(item):
    if need := FOR_LINUX.get(item.originalname):
        pytest.skip(f"needs {need}")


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
