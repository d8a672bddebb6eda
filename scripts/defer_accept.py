"""TCP_DEFER_ACCEPT keeps the server's socket in SYN-RECV, after a whole handshake, until data arrives."""

from deadpeer import Lab, experiment


@experiment(subject="server", defer_accept="10s", limit="2m")
def defer_accept(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.ss()
    lab.sleep(8 - min(lab.now, 8))
    connection.send(b"hello world")
    lab.server.accept().recv(100)
    lab.ss()
