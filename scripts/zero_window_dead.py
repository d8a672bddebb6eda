"""The peer closes its window and then dies: 15 window probes go unanswered, and keepalive never runs meanwhile."""

from deadpeer import Lab, experiment


@experiment
def zero_window_dead(lab: Lab) -> None:
    lab.server.listen(receive_buffer=2048)
    connection = lab.client.connect()
    connection.send(bytes(10_000))
    lab.wait_for(lambda sender: sender.timer == "persist")
    lab.blackhole()
    lab.client.ss()
    lab.wait_for_end(connection)
