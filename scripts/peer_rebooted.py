"""A peer that has rebooted says nothing until it is spoken to: the first probe draws an RST.

Try --keepalive off --limit 30s.
"""

from deadpeer import Keepalive, Lab, experiment


@experiment(keepalive=Keepalive(idle="5s", interval="3s", count=3))
def peer_rebooted(lab: Lab) -> None:
    lab.server.listen(linger="0s")
    connection = lab.client.connect()
    forgetful = lab.server.accept()
    lab.blackhole()
    forgetful.close()  # Its RST is lost, so all that happens is that the server forgets.
    lab.sleep(0.5 + lab.network.delay_s)
    lab.heal()
    lab.wait_for_end(connection)
