"""close() returns at once with data still queued; without ACKs, the kernel drops it silently after about 107 s.

One socket closes first and waits in FIN-WAIT-1. The other's peer closed first, so it waits in LAST-ACK.
"""

import socket

from deadpeer import Lab, experiment


@experiment
def close_unsent(lab: Lab) -> None:
    lab.server.listen()
    closes_first = lab.client.connect()
    lab.server.accept()
    closes_last = lab.client.connect()
    its_peer = lab.server.accept()
    its_peer.shutdown(socket.SHUT_WR)
    lab.wait_for(lambda peer: peer.state == "FIN-WAIT-2", its_peer)
    lab.blackhole()
    for connection in (closes_first, closes_last):
        connection.send(b"last words")
        connection.close()
    lab.client.ss()
    lab.wait_for_end(closes_first)
    lab.wait_for_end(closes_last)
