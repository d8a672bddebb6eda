"""The path is too narrow and its ICMP is filtered: the handshake works, and the first full packet never arrives.

Try --sysctl tcp_mtu_probing=1, which finds a size that passes.
"""

from deadpeer import Lab, experiment


@experiment
def pmtu_black_hole(lab: Lab) -> None:
    lab.server.listen()
    lab.narrow_path(1400)
    connection = lab.client.connect()
    connection.send(bytes(4000))
    if lab.wait_for(lambda sender: sender.send_q == 0):
        lab.note("all delivered", after_s=lab.now)
    else:
        lab.wait_for_end(connection)
