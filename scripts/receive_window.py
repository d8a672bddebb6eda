"""A reader that never reads: the window closes when the buffer's memory is spent, before it is full of data."""

from deadpeer import Lab, experiment


@experiment(nodelay=True, limit="1m")
def receive_window(lab: Lab) -> None:
    lab.server.listen(receive_buffer="64K")  # The kernel doubles it.
    connection = lab.client.connect()
    reader = lab.server.accept()
    while not connection.unsent():
        connection.send(bytes(1448))
        lab.sleep("20ms")
    lab.wait_for(lambda sender: sender.timer == "persist")
    lab.server.ss("-m")
    if full := lab.state(reader):
        said = f"a buffer of {full.memory_limit} bytes holds {full.recv_q} of data, charged as {full.memory}"
        lab.note(said, data=full.recv_q, charged=full.memory, buffer=full.memory_limit)
    lab.sleep("1s")
