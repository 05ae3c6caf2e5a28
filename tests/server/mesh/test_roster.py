"""Three rosters on a network that loses packets, with no socket and no clock."""

import random
from collections import deque
from itertools import permutations

import pytest

from broker.server.mesh import messages
from broker.server.mesh.messages import Packet, Packets
from broker.server.mesh.peer import Peer
from broker.server.mesh.roster import Roster
from broker.server.routing.subscription import Subscription
from station_protocol.runs import Run, join_payloads, unpack_payloads
from station_protocol.urls import Url
from tests.clocks import new_dispatcher

NAMES = ("aa", "bb", "cc")


class Site:
    """A station with one subscription to everything, which is also that subscription's sink."""

    def __init__(self, name):
        dispatcher = new_dispatcher()
        self.name, self.router = name, dispatcher.router
        self.roster = Roster(bytes.fromhex(name), dispatcher, list, list)
        self.roster.own_url, self.roster.serving = Url(((name, 1),)), True
        self.received, self.interruptions = [], 0
        self.roster.traffic.subscribe(Subscription(1, self, ">"))

    def deliver(self, subscriptions, run):
        self.received += [(run.sender, number) for number in unpack_payloads(run.payloads)]

    def interrupt(self, subscription):
        self.interruptions += 1


class Network:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sites = {name: Site(name) for name in NAMES}
        self.paths = {pair: deque() for pair in permutations(self.sites, 2)}
        self.published = []

    def publish(self, site):
        number = len(self.published)
        self.published.append((site.name, number))
        site.router.publish(Run(site.name, "news", 1, join_payloads([number])))

    def beat(self, site):
        site.roster.beat(5)
        for other in self.sites.values():
            other.roster.meet(site.name)

    def carry(self, loss=0.0):
        """Move one packet, if there is one."""
        for site in self.sites.values():
            for to, data in site.roster.take_packets(40):
                self.paths[site.name, to].append(data)
        if busy := [pair for pair, path in self.paths.items() if path]:
            sender, to = self.random.choice(busy)
            packet = Packet.parse(self.paths[sender, to].popleft())
            if self.random.random() >= loss:
                self.sites[to].roster.receive(sender, packet)
        return bool(busy)

    def settle(self):
        for site in [*self.sites.values()] * 2:
            self.beat(site)
            assert not all(self.carry() for _ in range(10_000)), "the stations never fall quiet"

    def restart_count(self):
        self.published = []
        for site in self.sites.values():
            site.received, site.interruptions = [], 0


@pytest.mark.parametrize("loss", [0, 0.002, 0.02, 0.3])
def test_no_loss_is_silent_and_every_link_heals(loss):
    for seed in range(25):
        network = Network(seed)
        sites = list(network.sites.values())
        network.settle()
        network.restart_count()
        for _ in range(300):
            site, draw = network.random.choice(sites), network.random.random()
            if draw < 0.15:
                network.publish(site)
            elif draw < 0.16:
                network.beat(site)
            elif draw < 0.16 + loss / 10:
                site.roster.lose(network.random.choice(sites).name, "for the test")
            else:
                network.carry(loss)
        network.settle()
        for site in sites:
            for sender in network.sites.keys() - {site.name}:
                sent = [number for who, number in network.published if who == sender]
                got = [number for who, number in site.received if who == sender]
                assert got == sorted(set(got))
                assert got == sent or site.interruptions, seed
            assert loss or not site.interruptions

        network.restart_count()
        for site in sites:
            network.publish(site)
        network.settle()
        assert [(len(site.received), site.interruptions) for site in sites] == [(2, 0)] * 3, seed


def test_word_of_a_gap_travels_ahead_of_the_events_that_follow_it():
    peer = Peer("far", 0, new_dispatcher(), lambda _: None)
    peer.interrupt(1)
    peer.deliver([Subscription(1, peer, "news")], Run("ada", "news", 1, join_payloads([0])))
    (packet,) = peer.take_packets(1 << 20)
    batch = messages.decode(Packets(0).join(Packet.parse(packet)))
    assert [type(message) for message in batch] == [messages.Losses, messages.Events]


def test_word_from_the_store_interrupts_once_and_only_without_a_link():
    network = Network(0)
    network.settle()
    network.restart_count()
    site = network.sites["aa"]
    for station in NAMES:
        site.roster.miss(station)
    assert site.interruptions == 0
    for _ in range(2):
        site.roster.miss("stranger")
    assert site.interruptions == 1
