"""Only the first SYN gets through: the server's half-open socket repeats its SYN-ACK, then vanishes silently.

No application ever learns of it. Only tcp_synack_retries, or the listener's --syn-count, shortens its life.
"""

from deadpeer import Lab, experiment


@experiment(subject="server")
def syn_recv(lab: Lab) -> None:
    lab.server.listen()
    lab.blackhole(to="client")
    connection = lab.client.connect(wait=False)
    lab.wait_for(lambda half_open: half_open.state == "SYN-RECV")
    connection.close()  # Each repeated SYN would restart the server's timer.
    lab.server.ss()
    lab.wait_for_end()
