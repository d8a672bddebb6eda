"""The handshake's last ACK is lost: the client is connected, the server is not, and a second SYN-ACK mends it."""

from deadpeer import Lab, experiment


@experiment(subject="server", limit="2m")
def final_ack_lost(lab: Lab) -> None:
    lab.server.listen()
    lab.drop("ack", to="server", times=1)
    lab.client.connect()
    lab.ss()
    lab.server.accept()
    lab.ss()
