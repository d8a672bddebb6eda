"""With SO_LINGER, close() waits for the data to be acknowledged, and reports success even if it never was.

Try --linger 0s: close() then discards the data and sends an RST at once.
"""

from deadpeer import Lab, experiment


@experiment(linger="2s")
def linger(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    connection.send(b"last words")
    connection.close()
    lab.client.ss()
    lab.wait_for_end(connection)
