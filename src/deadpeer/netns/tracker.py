"""Follows every socket between client and server, whoever owns it.

It samples sock_diag when something may have changed: after a packet, when a socket reports an error, when the kernel
frees one, and when a timer is past its slack. Only SYN-RECV and TIME-WAIT end without any signal; those are sampled
from their deadline on.
"""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from deadpeer.linux import processes, sock_diag, sockopts
from deadpeer.model.events import Gone, OptionsRead, Sampled, Side, SocketId, SocketState, SubjectChosen, Warned
from deadpeer.model.options import Options
from deadpeer.model.packets import split_endpoint
from deadpeer.netns.journal import Journal
from deadpeer.netns.loop import Loop
from deadpeer.netns.topology import LEGS, Topology, other

_MOST_SLACK = 8 / 63
_AFTER_PACKET_S = 0.001  # The timer that sent a packet is armed again only afterwards.
_SILENT_END_S = 0.003
_SETTLE_S = 0.05  # Programs set their options just after connect() returns.


@dataclass
class Tracked:
    state: SocketState
    seen_at: float
    changed_at: float
    """In more than its keepalive deadline, which every answered probe moves."""
    recorded_at: float = 0
    deadline: float | None = None
    options: Options | None = None
    gone_at: float | None = None
    holder: processes.Holder | None = None
    adopted: bool = False
    foreign: bool = False


class Tracker:
    def __init__(self, topology: Topology, loop: Loop, journal: Journal, subject_side: Side) -> None:
        self._loop, self._journal, self.subject_side = loop, journal, subject_side
        self.sockets: dict[SocketId, Tracked] = {}
        self.subject: SocketId | None = None
        self.own: dict[SocketId, socket.socket] = {}
        """Sockets made through the lab. Their options are set when they are made."""
        self.bystanders: set[SocketId] = set()
        self.imposed: Callable[[SocketId], dict[str, Any]] = lambda _: {}
        """The options to force on a socket that a library or a program made."""
        self._live: dict[SocketId, Tracked] = {}
        self._rest_until = 0.0
        self._errors = select.epoll()
        loop.when_readable(self._errors.fileno(), self._on_socket_error)
        self.tables = {}
        for side, namespace in topology.hosts.items():
            with namespace.inside():
                self.tables[side], feed = sock_diag.SocketTable(), sock_diag.destruction_feed()
            loop.when_readable(feed.fileno(), lambda feed=feed: self._on_destruction(feed))  # type: ignore[misc]

    def choose_subject(self, identity: SocketId) -> None:
        self.subject = identity
        self._journal.emit(SubjectChosen(self._journal.now(), identity))

    def sample_soon(self, *_: object) -> None:
        self._loop.no_later_than(max(self._journal.now() + _AFTER_PACKET_S, self._rest_until), self.sample)

    def sample(self) -> None:
        with self._loop.changed:
            began = self._journal.now()
            for side, table in self.tables.items():
                peers = LEGS[other(side)].addresses
                found = {
                    SocketId(side, local, peer): state
                    for local, peer, state in table.connections()
                    if split_endpoint(peer)[0] in peers
                }
                now = self._journal.now()
                for identity in [known for known in self._live if known.side == side and known not in found]:
                    self._live.pop(identity).gone_at = now
                    self._journal.emit(Gone(now, identity))
                for identity, state in found.items():
                    self._update(identity, state, now)
            self._inspect_owners(began)
            now = self._journal.now()
            self._rest_until = now + min(10 * (now - began), 0.1)
            looks = (_next_look(each, now, identity == self.subject) for identity, each in self._live.items())
            self._loop.at(max(self._rest_until, min(looks, default=now + 1e9)), self.sample)
            self._loop.changed.notify_all()

    def _update(self, identity: SocketId, state: SocketState, now: float) -> None:
        tracked = self._live.get(identity)
        deadline = None if state.expires_s is None else now + state.expires_s
        is_alike = tracked is not None and _essence(state) == _essence(tracked.state)
        if tracked is None:
            tracked = self.sockets[identity] = self._live[identity] = Tracked(state, now, now)
            if self.subject is None and identity.side == self.subject_side and identity not in self.bystanders:
                self.choose_subject(identity)
        elif is_alike and (not state.expires_s or abs((deadline or 0) - (tracked.deadline or 0)) < 0.02):
            tracked.state = state
            return
        if not is_alike or state.timer != "keepalive":
            tracked.changed_at = now
        tracked.state, tracked.recorded_at, tracked.deadline = state, now, deadline
        self._journal.emit(Sampled(now, identity, state))

    def _inspect_owners(self, since: float) -> None:
        held = {identity: each for identity, each in self._live.items() if each.state.inode}
        strangers = [each for identity, each in held.items() if identity not in self.own and not each.holder]
        if strangers:
            holders = processes.socket_holders(processes.process_ids())
            for tracked in strangers:
                tracked.holder, tracked.foreign = holders.get(tracked.state.inode), True
        for identity, tracked in held.items():
            if identity in self.own:
                with suppress(OSError):  # Another thread has just closed it.
                    self._inspect(identity, tracked, self.own[identity].fileno())
            elif tracked.holder and (not tracked.adopted or tracked.recorded_at > since - 20 * _SETTLE_S):
                self._inspect_borrowed(identity, tracked, tracked.holder)

    def _inspect_borrowed(self, identity: SocketId, tracked: Tracked, holder: processes.Holder) -> None:
        try:
            with processes.borrowed(holder, tracked.state.inode) as descriptor:
                wanted = self.imposed(identity)
                if wanted and sockopts.read_options(descriptor) != tracked.options:
                    sockopts.set_options(descriptor, wanted)
                self._inspect(identity, tracked, descriptor)
        except PermissionError:
            if not tracked.adopted:
                tracked.adopted = True
                text = f"not permitted to read or set the options of {identity.local}; run deadpeer with sudo"
                self._journal.emit(Warned(self._journal.now(), text))
        except OSError:
            tracked.holder = None

    def _inspect(self, identity: SocketId, tracked: Tracked, descriptor: int) -> None:
        if not tracked.adopted:
            # The watch outlives a borrowed descriptor, and yet does not keep the socket open.
            with suppress(FileExistsError):
                self._errors.register(descriptor, select.EPOLLET)
            tracked.adopted = True
        elif identity in self.own and tracked.options:
            return  # Its setsockopt() says when to read again.
        options = sockopts.read_options(descriptor)
        if options != tracked.options:
            tracked.options = options
            self._journal.emit(OptionsRead(self._journal.now(), identity, options))

    def _on_socket_error(self) -> None:
        self._errors.poll(0)
        self.sample()

    def _on_destruction(self, feed: socket.socket) -> None:
        with suppress(OSError):  # Empty at last, or overrun.
            while feed.recv(1):
                pass
        self._loop.no_later_than(self._rest_until, self.sample)


def _essence(state: SocketState) -> tuple[object, ...]:
    return state.state, state.timer, state.retries, state.backoff, state.recv_q, state.send_q, state.inode


def _next_look(tracked: Tracked, now: float, is_subject: bool) -> float:
    state, age_s = tracked.state, now - tracked.changed_at
    waits_s = [1e9]
    if state.expires_s is not None:
        if state.state == "SYN-RECV" or state.timer == "timewait":
            waits_s.append(state.expires_s or (_SILENT_END_S if is_subject else max(_SILENT_END_S, age_s / 1000)))
        elif state.expires_s:
            waits_s.append(state.expires_s * (1 + _MOST_SLACK) + 0.02)
        else:
            waits_s.append(max(0.02, now - (tracked.deadline or now)))
    if tracked.foreign and state.inode:
        if age_s < 10 * _SETTLE_S:
            waits_s.append(max(_SETTLE_S, 3 * age_s))
        if state.send_q:
            # Behind stuck data, close() sends no FIN, and nothing else gives it away.
            waits_s.append(max(0.1, age_s / 10))
    return now + min(waits_s)
