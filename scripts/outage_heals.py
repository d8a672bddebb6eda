"""The path heals after 8 s, but nothing moves until the backed-off timer fires again, at 13 s.

Try --rto-max 1s (Linux 6.15).
"""

from deadpeer import Lab, experiment


@experiment
def outage_heals(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    connection.send(b"hello world")
    lab.sleep("8s")
    lab.heal()
    lab.client.ss()
    if lab.wait_for(lambda sender: sender.send_q == 0):
        lab.note("acknowledged", after_s=lab.now)
    else:
        lab.wait_for_end(connection)
