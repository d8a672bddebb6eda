"""With a large window scale, the window cannot reach zero: the receiver drops, and a live peer ends in ETIMEDOUT.

Try --sysctl tcp_shrink_window=1 (Linux 6.5), which gives a zero window instead.
"""

from contextlib import suppress

from deadpeer import Lab, experiment

# Only the buffer's ceiling sets the scale. It stays small in use, for the reader is too slow to make it grow.
LARGE_SCALE = {"tcp_rmem": "4096 131072 268435456", "tcp_retries2": 5}


@experiment(nodelay=True, sysctls=LARGE_SCALE, limit="1m")
def shrink_window(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    reader = lab.server.accept()
    connection.setblocking(False)
    with suppress(BlockingIOError):
        while connection.queued() < 100_000:
            connection.send(bytes(1448))
            reader.recv(1)
            lab.sleep("1ms")
    lab.ss("-m")
    lab.wait_for_end(connection)
