"""A user timeout replaces keepalive's count, but is looked at only when the keepalive timer fires.

So 5s kills at 12 s, 12.5s at 23 s, and 30s at 34 s. Try them with --user-timeout.
"""

from deadpeer import Keepalive, Lab, experiment


@experiment(keepalive=Keepalive(idle="1s", interval="11s", count=3), user_timeout="5s")
def keepalive_user_timeout(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    lab.client.ss()
    lab.wait_for_end(connection)
