"""A healthy reader that runs for 5 s and then all but pauses for 15 s is killed by a shorter user timeout.

Try --user-timeout 20s, which outlasts the pause.
"""

from deadpeer import Lab, experiment


@experiment(user_timeout="10s", limit="2m")
def bursty_reader(lab: Lab) -> None:
    lab.server.listen(receive_buffer="8K")
    connection = lab.client.connect(send_buffer="200K")
    reader = lab.server.accept()

    def read() -> None:
        while reader.recv(4000 if lab.now % 20 < 5 else 10):
            lab.sleep("250ms")

    lab.server.background(read)
    connection.sendall(bytes(120_000))
    if lab.wait_for(lambda sender: sender.send_q == 0):
        lab.note("all delivered")
    else:
        lab.wait_for_end(connection)
