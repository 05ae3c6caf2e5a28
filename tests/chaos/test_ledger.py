"""The checker must catch what it is there to catch."""

import json
from collections import defaultdict

import pytest

from chaos import ledger, report, soak, streams
from chaos.journal import Journal, read_journals
from chaos.outcome import Outcome, Plan

A, B, C = "ada/0", "ada/1", "ada/2"


def notes(**entries):
    return defaultdict(list, entries)


def sender(*acked):
    return notes(**{"try": [[A], [B], [C]]}, ack=list(acked))


@pytest.mark.parametrize(
    ("acked", "log", "classes"),
    [
        ([(A, 1), (B, 3), (C, 4)], {1: A, 2: "", 3: B, 4: C}, {"kept": 3}),
        ([(A, 1), (B, 2), (C, 3)], {1: A, 2: B}, {"kept": 2, "lost": 1}),
        ([(A, 1), (B, 2), (C, 2)], {1: A, 2: C}, {"kept": 2, "lost": 1}),
        ([(A, 1), (B, 2), (C, 4)], {1: A, 2: B, 4: C}, {"kept": 3, "lost": 1}),
        ([(A, 1), (B, 2)], {1: A, 2: B, 3: C, 4: C}, {"kept": 2, "doubled": 1}),
        ([(A, 1), (B, 3), (C, 2)], {1: A, 2: C, 3: B}, {"kept": 3, "reordered": 1}),
        ([(A, 1)], {1: A, 2: C}, {"kept": 1, "unknown": 2}),
        ([(A, 1)], {1: A, 2: "eve/0"}, {"kept": 1, "unknown": 2, "invented": 1}),
    ],
)
def test_each_send_is_classed(acked, log, classes):
    assert +ledger.check_room({"ada": sender(*acked)}, log) == classes


@pytest.mark.parametrize(
    ("seen", "ended", "fault"),
    [
        ([(1, A), (2, B)], False, None),
        ([(1, A), (2, B)], True, "lost"),
        ([(1, A), (3, C)], False, "lost"),
        ([(1, A), (2, B), (2, B), (3, C)], True, "doubled"),
        ([(1, A), (3, C), (2, B)], True, "reordered"),
        ([(1, A), (2, C)], False, "invented"),
    ],
)
def test_a_follower_must_see_each_entry_once_and_in_order(seen, ended, fault):
    follower = notes(follow=[[0]], saw=seen, end=[[0, 0]] * ended)
    journals = {"ada": sender((A, 1), (B, 2), (C, 3)), "bob": follower}
    tally = ledger.check_room(journals, {1: A, 2: B, 3: C})
    assert +tally == {"kept": 3} | ({fault: 1} if fault else {})


@pytest.mark.parametrize(
    ("numbers", "told", "classes"),
    [
        ([0, 1, 2, 3], {}, {"kept": 4}),
        ([1, 2, 3], {}, {"kept": 3, "lost": 1}),
        ([0, 3], {}, {"kept": 2, "lost": 2}),
        ([0, 1, 2], {}, {"kept": 3, "lost": 1}),
        ([0, 1, 1, 2, 3], {}, {"kept": 4, "doubled": 1}),
        ([0, 2, 1, 3], {}, {"kept": 4, "reordered": 1}),
        ([0, 3], {"dropped": 1}, {"kept": 2, "dropped": 1, "lost": 1}),
        ([0, 3], {"unconfirmed": 5}, {"kept": 2, "unknown": 2}),
        ([0, 3], {"interrupted_at": 3}, {"kept": 2, "unknown": 2}),
        ([0, 1, 3], {"interrupted_at": 0}, {"kept": 3, "lost": 1}),
    ],
)
def test_a_gap_in_a_topic_is_lost_unless_somebody_was_told(numbers, told, classes):
    def interruptions(number):
        return int(number >= told.get("interrupted_at", 9))

    reader = notes(
        subscribed=[[1.0]],
        event=[["ada", n, interruptions(n - 1), interruptions(n)] for n in numbers],
        dropped=[[told.get("dropped", 0)]],
        end=[[0, interruptions(4)]],
    )
    publisher = notes(begin=[[2.0]], unconfirmed=[[told.get("unconfirmed", 0)]], end=[[4, 0]])
    assert +ledger.check_topics({"ada": publisher, "bob": reader}) == classes


@pytest.mark.parametrize("fault", ["lost", "doubled", "reordered", "invented"])
def test_each_fault_breaks_a_promise(fault):
    outcome = Outcome("case")
    ledger.record(outcome, "messages", ledger.Tally({"kept": 5, "unknown": 1, fault: 2}))
    assert outcome.broken == [f"2 messages were {fault}"]


def test_a_journal_that_a_kill_cut_short_keeps_its_whole_lines(tmp_path):
    journal = Journal(tmp_path, "ada")
    journal.note("ack", A, 1)
    journal.close()
    with (tmp_path / "ada.journal").open("a") as file:
        file.write('["ack", "ada/')
    assert read_journals(tmp_path) == {"ada": {"ack": [[A, 1]]}}


@pytest.mark.parametrize(
    ("what", "step"), [("memory", 2**21), ("objects", 1000), ("tasks", 1), ("descriptors", 1)]
)
def test_the_soak_catches_a_leak(what, step):
    level = {"memory": 2**26, "objects": 50_000, "tasks": 9, "descriptors": 20}
    flat, leaky = Outcome("flat"), Outcome("leaky")
    soak.judge(flat, [level] * 20)
    soak.judge(leaky, [level | {what: level[what] + step * turn} for turn in range(20)])
    assert (flat.broken, len(leaky.broken)) == ([], 1)


def test_runs_are_merged_and_published_into_their_own_tables(tmp_path):
    file, page, plan = tmp_path / "results.json", tmp_path / "page.md", Plan(tmp_path)
    report.save(file, "kills", [Outcome("alone", {"faults": 1}), Outcome("mesh", {}, ["x"])], plan)
    report.save(file, "kills", [Outcome("alone", {"faults": 2000})], plan)
    untouched = "<!-- results: soak -->\nas it was\n<!-- end -->\n"
    page.write_text(f"<!-- results: kills -->\nstale\n<!-- end -->\n{untouched}")
    report.publish(json.loads(file.read_text()), page)
    text = page.read_text()
    assert "| alone | 2,000 | held |\n| mesh |  | **broken** |\n" in text
    assert text.endswith(untouched) and "stale" not in text


@pytest.mark.parametrize(
    ("other", "faults"), [([1, 1, 5.0], 0), ([1, 1, 7.0], 1), ([1, 2, 5.0], 1), ([2, 2, 7.0], 0)]
)
def test_a_job_that_came_again_after_its_ack_is_a_fault(other, faults):
    journal = {"got": [[1, 1, 6.0], other], "done": [[1]], "flushed": [[1, 1, 6.0]]}
    assert streams.judge({1: "a"}, set(), [journal])["came after its ack"] == faults
