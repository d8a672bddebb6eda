"""Data sent to a dead peer is retransmitted for over 15 minutes, and keepalive never runs meanwhile.

Try --keepalive 1s,1s,1, which changes nothing, and --user-timeout 5s, which does.
"""

from deadpeer import Lab, experiment


@experiment
def busy(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    connection.send(b"hello world")
    lab.client.ss()
    lab.wait_for_end(connection)
