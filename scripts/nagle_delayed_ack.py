"""Nagle's algorithm meets the delayed ACK: a request in three small writes takes 40 ms, and in one write under 1.

Try --nodelay on.
"""

import socket
import time

from deadpeer import Lab, experiment


@experiment(limit="1m")
def nagle_delayed_ack(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    server = lab.server.accept()

    def answer() -> None:
        while server.recv(30, socket.MSG_WAITALL):
            server.send(b"ok")

    lab.server.background(answer)
    # Only after a first exchange does the server expect its reply to carry the ACK.
    for name, writes in (("warm-up", 1), ("three writes", 3), ("one write", 1)):
        began = time.monotonic()
        for _ in range(writes):
            connection.send(bytes(30 // writes))
        connection.recv(2)
        took_s = time.monotonic() - began
        lab.note(f"{name}: {took_s * 1000:.1f} ms", **{name: took_s})
