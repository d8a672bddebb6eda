"""A live peer that does not read closes its window, and the persist timer probes it for ever.

Try --user-timeout 5s: it kills the connection although every probe is answered.
"""

from deadpeer import Lab, experiment


@experiment(limit="30s")
def zero_window(lab: Lab) -> None:
    lab.server.listen(receive_buffer=2048)
    connection = lab.client.connect()
    connection.send(bytes(10_000))
    lab.wait_for(lambda sender: sender.timer == "persist")
    lab.ss()
    lab.wait_for_end(connection)
