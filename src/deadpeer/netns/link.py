"""Delay, loss and rate: the router hands each packet to a relay process through NFQUEUE, and waits for its verdict.

Unlike netem, this exists on every kernel that has iptables. Packets stay in the kernel; only their first bytes leave.
"""

import heapq
import os
import random
import select
import socket
import struct
import time
from contextlib import suppress
from typing import NoReturn

from deadpeer.model.errors import CannotRun
from deadpeer.model.profile import Profile
from deadpeer.netns.bench import Bench

_NETLINK_NETFILTER, _SOL_NETLINK, _NO_ENOBUFS = 12, 270, 5
_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_REQUEST, _ACKNOWLEDGE = 1, 4
_PACKET_HEADER, _INPUT_DEVICE, _PAYLOAD = 1, 5, 10
_DROP, _ACCEPT = 0, 1
_BUFFER_S = 0.2  # How much a rate-limited link queues before it drops.


def shape_link(bench: Bench, profile: Profile) -> None:
    """Call before any thread starts."""
    if not (profile.delay_s or profile.loss or profile.rate_bps):
        return
    with bench.topology.router.inside():
        queue = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        queue.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        queue.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
        bind, copy_head, length = struct.pack("!BxH", 1, 0), struct.pack("!IB3x", 8, 2), struct.pack("!I", 65536)
        queue.send(_message(_CONFIG, _ACKNOWLEDGE, {1: bind, 2: copy_head, 3: length}))
        if struct.unpack_from("=i", queue.recv(4096), 16)[0]:
            raise CannotRun("delay, loss and rate need NFQUEUE; run `sudo modprobe nfnetlink_queue`, or use --warp")
        if os.fork() == 0:
            _relay(queue, profile, bench.settings.seed)
    queue.close()
    # In mangle, so that a fault in filter also catches the packets that are already on their way.
    bench.firewall.install("mangle", ["-A FORWARD -j NFQUEUE --queue-num 0"])


def _message(kind: int, flags: int, attributes: dict[int, bytes]) -> bytes:
    body = b"".join(struct.pack("=HH", 4 + len(value), number) + value for number, value in attributes.items())
    return struct.pack("=IHH12x", 20 + len(body), kind, _REQUEST | flags) + body


def _attributes(message: bytes) -> dict[int, bytes]:
    attributes, start = {}, 20
    while start < len(message):
        length, number = struct.unpack_from("=HH", message, start)
        attributes[number] = message[start + 4 : start + length]
        start += length + 3 & ~3
    return attributes


def _relay(queue: socket.socket, profile: Profile, seed: int) -> NoReturn:
    def decide(packet_id: bytes, verdict: int) -> None:
        queue.send(_message(_VERDICT, 0, {2: struct.pack("!I", verdict) + packet_id}))

    in_flight: list[tuple[float, bytes]] = []
    dice: dict[bytes, random.Random] = {}
    busy_until: dict[bytes, float] = {}
    try:
        while True:
            select.select([queue], [], [], max(0, in_flight[0][0] - time.monotonic()) if in_flight else None)
            with suppress(BlockingIOError):
                for _ in range(256):
                    message, now = queue.recv(4096, socket.MSG_DONTWAIT), time.monotonic()
                    if struct.unpack_from("=H", message, 4)[0] != _PACKET:
                        continue
                    fields = _attributes(message)
                    packet_id, way, head = fields[_PACKET_HEADER][:4], fields[_INPUT_DEVICE], fields[_PAYLOAD]
                    if way not in dice:
                        dice[way] = random.Random(seed.to_bytes(8) + way)
                    sent = max(now, busy_until.get(way, 0))
                    if dice[way].random() < profile.loss or sent - now > _BUFFER_S:
                        decide(packet_id, _DROP)
                        continue
                    size = int.from_bytes(head[2:4]) if head[0] >> 4 == 4 else int.from_bytes(head[4:6]) + 40
                    busy_until[way] = sent + (size * 8 / profile.rate_bps if profile.rate_bps else 0)
                    heapq.heappush(in_flight, (busy_until[way] + profile.delay_s, packet_id))
            while in_flight and in_flight[0][0] <= time.monotonic():
                decide(heapq.heappop(in_flight)[1], _ACCEPT)
    finally:
        os._exit(1)
