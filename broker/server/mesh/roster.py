"""Which stations are in the mesh, and whether the link to each is whole. There is no I/O here.

Nothing is sent twice. After a loss both ends throw the link away, say so to their subscriptions,
and open a new one with all their subscriptions in its first message.
"""

import logging
from collections import deque

from broker.server.mesh import messages
from broker.server.mesh.messages import Packet
from broker.server.mesh.peer import Peer
from broker.server.mesh.traffic import Traffic
from broker.server.routing.dispatcher import Dispatcher, Then
from station_protocol.framing import MALFORMED
from station_protocol.urls import Url, parse_url

log = logging.getLogger("broker.cluster")

_REMEMBERED_STATIONS = 256


class Roster:
    def __init__(
        self, tag: bytes, dispatcher: Dispatcher, on_output: Then, on_change: Then
    ) -> None:
        self.station, self.traffic = tag.hex(), Traffic(tag, dispatcher)
        self.peers = self.traffic.peers
        self.own_url = Url(())
        self.serving = False
        """Whether this station has clients, whose events a station that it meets has missed."""
        self.knows_all = False
        """While joining: whether each station of the mesh is among the peers."""
        self._dispatcher = dispatcher
        self._on_output, self._on_change = on_output, on_change
        self._generation = 0
        self._awake: dict[Peer, None] = {}
        self._left: deque[str] = deque(maxlen=_REMEMBERED_STATIONS)
        self._missed: dict[str, int] = {}
        """For each station out of reach, the first subscription that has not been told."""

    @property
    def url(self) -> Url:
        urls = [self.own_url, *(peer.url for peer in self.peers.values() if peer.url)]
        addresses = sorted({address for url in urls for address in url.addresses})
        pins = sorted({pin for url in urls for pin in url.pins})
        return Url(tuple(addresses), pins=tuple(pins))

    def meet(self, station: str) -> None:
        if station not in self.peers and station != self.station and station not in self._left:
            self._open(station, self._generation)

    def receive(self, station: str, packet: Packet) -> None:
        peer = self._peer_for(station, packet)
        if peer is None:
            return
        peer.silent_beats = 0
        if (batch := peer.packets.join(packet)) is None:
            return
        try:
            decoded = messages.decode(batch)
        except MALFORMED:
            log.error("cannot read a message from %s; run one release everywhere", _name(peer))
            self.traffic.interrupt()
            return
        for message in decoded:
            match message:
                case messages.Opening():
                    self._welcome(peer, message)
                case messages.Farewell():
                    log.info("%s left the mesh", _name(peer))
                    self._left.append(station)
                    self._forget(peer)
                case _:
                    self.traffic.handle(peer, message)

    def beat(self, most_silent: int) -> None:
        """Beats are counted, not seconds, so a pause of this process is not held against others."""
        for peer in list(self.peers.values()):
            peer.silent_beats += 1
            if peer.silent_beats > most_silent:
                self.lose(peer.station, "it is silent")
            else:
                peer.mark()

    def lose(self, station: str, why: str) -> None:
        if peer := self.peers.get(station):
            log.warning("lost the link to %s: %s", _name(peer), why)
            if peer.url and peer.url.where not in self.traffic.lost:
                self.traffic.lost.append(peer.url.where)
            self.traffic.interrupt()
            self._forget(peer)

    def miss(self, station: str) -> None:
        """A station has routed events. Unless there is a link to it, none of them came here."""
        untold = self._missed.pop(station, None)
        if station == self.station or station in self.peers or station in self._left:
            return
        if untold is None:
            log.warning(
                "a station on this store cannot be reached through NATS, so its events are missed; "
                "check that all stations use the same NATS servers"
            )
        self.traffic.interrupt(since=untold or 0)
        self._missed[station] = self.traffic.next_number
        if len(self._missed) > _REMEMBERED_STATIONS:
            del self._missed[next(iter(self._missed))]

    def forget_all(self) -> None:
        """As NATS is out of reach."""
        if self.traffic.joined or self.peers:
            self.traffic.interrupt()
        self.traffic.joined = False
        for peer in list(self.peers.values()):
            self._forget(peer)

    def take_packets(self, largest: int) -> list[tuple[str, bytes]]:
        awake, self._awake = self._awake, {}
        return [(peer.station, data) for peer in awake for data in peer.take_packets(largest)]

    def _peer_for(self, station: str, packet: Packet) -> Peer | None:
        peer = self.peers.get(station)
        if peer is not None:
            if peer.packets.expects(packet):
                return peer
            if packet.generation < peer.packets.generation:
                return None
            # Two stations that greet each other at once may differ without having lost anything.
            if peer.packets.received or packet.number:
                self.lose(station, "messages were lost on the backplane")
            else:
                self._forget(peer)
        if packet.number == 0 and (peer is None or packet.generation > peer.packets.generation):
            return self._open(station, packet.generation)
        self._open(station, max(self._generation, packet.generation + 1))
        return None

    def _open(self, station: str, generation: int) -> Peer:
        peer = Peer(station, generation, self._dispatcher, self._wake)
        url, joining = self.own_url.reveal(), not self.traffic.joined
        peer.tell(messages.Opening(url, list(self.peers), joining, self.traffic.snapshot()))
        self.peers[station] = peer
        return peer

    def _welcome(self, peer: Peer, opening: messages.Opening) -> None:
        peer.url = parse_url(opening.url)
        if peer.url.where in self.traffic.lost:
            self.traffic.lost.remove(peer.url.where)
        self.traffic.welcome(peer)
        log.info("%s is in the mesh", _name(peer))
        for subscribed in opening.subscriptions:
            peer.add(subscribed)
            if self.serving:
                peer.interrupt(subscribed.number)
        if not self.traffic.joined:
            self.knows_all |= not opening.joining
            for station in opening.stations:
                self.meet(station)
        self._on_change()

    def _forget(self, peer: Peer) -> None:
        self._awake.pop(peer, None)
        self._generation = max(self._generation, peer.packets.generation + 1)
        self.traffic.part(peer)
        self._on_change()

    def _wake(self, peer: Peer) -> None:
        if peer not in self._awake:
            self._awake[peer] = None
            self._on_output()


def _name(peer: Peer) -> str:
    return f"the station at {peer.url.where}" if peer.url else "a station"
