"""With a large window scale, the receiver offers room that it does not have, and drops what is sent into it.

On Linux 6.1 the window never reaches zero, and the sender ends in ETIMEDOUT with a live peer. On 6.12 each drop is
answered with a zero window, and the sender retransmits for ever. Try --sysctl tcp_shrink_window=1 (Linux 6.5): the
window then closes in time, and nothing is dropped.
"""

from deadpeer import Lab, experiment


@experiment(nodelay=True, sysctls={"tcp_rmem": "4096 131072 268435456", "tcp_retries2": 5}, limit="1m")
def shrink_window(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect(send_buffer="200K")
    reader = lab.server.accept()
    # The ceiling of 256 MiB has set the scale. Lowering it now only saves us filling all that.
    lab.server.sysctl("tcp_rmem", "4096 131072 400000")
    while connection.unsent() < 20_000:
        connection.send(bytes(1448))
        reader.recv(1)
        lab.sleep("1ms")
    lab.ss("-m")
    lab.wait_for_end(connection)
