"""The simulation's short form, and that it can fail."""

import pytest

from broker.client.connection.outbox import Outbox
from broker.server.routing.inbox import OutQueue
from broker.server.routing.outlet import Outlet
from broker.server.sessions.session import Session
from broker.server.sessions.sessions import Sessions
from chaos import simulation
from chaos.outcome import Plan
from chaos.simulation.world import simulate


async def test_five_hundred_faults_break_no_promise(tmp_path):
    (outcome,) = await simulation.run(Plan(tmp_path, size=5 / simulation.WORLDS))
    assert outcome.broken == []
    assert sum(outcome.figures[name] for name in simulation.FAULTS) == 500
    assert all(outcome.figures[name] for name in (*simulation.FAULTS, "requests answered"))


def test_a_seed_replays_exactly():
    first, other, again = (simulate(seed, rounds=3).trace.digest() for seed in "aba")
    assert first == again != other


def resume_from_the_last_credit(real):
    def attach(self, *arguments):
        self._received = self._publishing.credited
        real(self, *arguments)

    return attach


def take_the_newest(real):
    def take(self):
        self.items.move_to_end(next(reversed(self.items)), last=False)
        return real(self)

    return take


def do_nothing(_real):
    return lambda *_: None


@pytest.mark.parametrize(
    ("part", "method", "fault", "words"),
    [
        (Session, "attach", resume_from_the_last_credit, "the station doubled"),
        (OutQueue, "take", take_the_newest, "reordered"),
        (Outlet, "lose", do_nothing, "with no interruption"),
        (Outbox, "lose", do_nothing, "were not routed"),
        (Sessions, "_resumable", do_nothing, "lost a session that could resume"),
    ],
)
def test_a_planted_fault_is_caught_and_replays(monkeypatch, part, method, fault, words):
    monkeypatch.setattr(part, method, fault(getattr(part, method)))
    for seed in map(str, range(40)):
        if words in " ".join((books := simulate(seed, rounds=4)).broken):
            assert simulate(seed, rounds=4).trace.digest() == books.trace.digest()
            return
    pytest.fail("it went unnoticed")
