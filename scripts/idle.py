"""An idle connection has no timer, so it never notices that its peer is dead; a user timeout alone changes nothing.

Try --user-timeout 5s, and then add --keepalive 5s,3s,3.
"""

from deadpeer import Lab, experiment


@experiment(limit="30s")
def idle(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    lab.ss()
    lab.wait_for_end(connection)
