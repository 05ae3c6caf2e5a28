from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from broker.client.topics.inbox import GRACE_TICKS, OVERFILL_BYTES, PACE, Inbox, Terms
from tests.clocks import ManualClock


def new_inbox(capacity, discard="newest"):
    turn = SimpleNamespace(overrun=0, yielding=0)
    return Inbox(1, Terms("t", None, capacity, discard=discard), turn, ManualClock().clock)


def admit(inbox, numbers, size=1):
    inbox.admit(numbers, len(numbers), size * len(numbers))


def take(inbox, count):
    return [inbox.events.popleft() for _ in range(min(count, len(inbox.events)))]


def test_a_reader_that_keeps_pace_outlasts_any_burst():
    inbox, seen = new_inbox(256), []
    admit(inbox, range(5000))
    while inbox.events:
        for _ in range(GRACE_TICKS - 1):
            inbox.tick()
        seen += take(inbox, PACE)
        inbox.tick()
    assert (seen, inbox.dropped) == (list(range(5000)), 0)


def test_a_reader_that_is_behind_gets_no_grace_until_it_has_freed_half():
    inbox = new_inbox(256)
    admit(inbox, range(300))
    for _ in range(GRACE_TICKS):
        assert inbox.dropped == 0
        inbox.tick()
    assert inbox.dropped == 44
    take(inbox, 10)
    admit(inbox, range(100))
    assert (len(inbox.events), inbox.dropped) == (256, 134)
    take(inbox, 128)
    admit(inbox, range(1000))
    assert inbox.dropped == 134


def test_the_overfill_is_bounded_in_bytes():
    inbox = new_inbox(2)
    for _ in range(10):
        admit(inbox, range(1), OVERFILL_BYTES // 4)
    assert (len(inbox.events), inbox.dropped) == (4, 6)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["admit", "take", "tick"]), st.integers(1, 40))),
    st.sampled_from(["newest", "oldest"]),
)
def test_every_event_is_accounted_for(steps, discard):
    inbox, offered, seen = new_inbox(16, discard), 0, []
    for step, count in steps:
        if step == "admit":
            admit(inbox, range(offered, offered + count), 10)
            offered += count
            assert discard == "newest" or inbox.events[-1] == offered - 1
        elif step == "take":
            seen += take(inbox, count)
        else:
            for _ in range(count):
                inbox.tick()
        assert len(seen) + len(inbox.events) + inbox.dropped == offered
        assert inbox.weigh() >= 10 * len(inbox.events)
    seen += take(inbox, offered)
    assert seen == sorted(set(seen))
    assert inbox.weigh() == 0
