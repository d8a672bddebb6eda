"""A short user timeout overrides keepalive's count of 9, and one lost probe kills a healthy connection.

Try --user-timeout 12s, or off.
"""

from deadpeer import Keepalive, Lab, experiment


@experiment(keepalive=Keepalive(idle="3s", interval="3s", count=9), user_timeout="4s")
def one_lost_probe(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.sleep(lab.network.delay_s * 2)  # Let the handshake's last ACK pass.
    lab.drop("ack", to="server", times=1)
    if not lab.wait_for_end(connection, timeout="10s").ended:
        lab.note("it survived")
