"""Keepalive finds a dead peer on an idle connection, after idle + interval × count."""

from deadpeer import Keepalive, Lab, experiment


@experiment(keepalive=Keepalive(idle="5s", interval="3s", count=3))
def keepalive(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    lab.client.ss()
    lab.wait_for_end(connection)
