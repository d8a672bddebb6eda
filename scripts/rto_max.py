"""TCP_RTO_MAX_MS (Linux 6.15) caps the backoff, and with it the whole timeout: 15 s in place of 15 min."""

from deadpeer import Lab, experiment


@experiment(rto_max="1s")
def rto_max(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    connection.send(b"hello world")
    lab.wait_for_end(connection)
