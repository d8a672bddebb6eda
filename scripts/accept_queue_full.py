"""A server that does not accept fills its queue and then ignores SYNs: to the next client, it looks dead."""

from deadpeer import Lab, experiment


@experiment(limit="3m")
def accept_queue_full(lab: Lab) -> None:
    lab.server.listen(backlog=1)
    for _ in range(2):  # The queue holds one more than the backlog.
        lab.client.connect(subject=False)
    connection = lab.client.connect(wait=False)
    lab.client.ss()
    lab.sleep("3.5s")
    lab.server.accept()  # Room at last, but the client waits for its next retry.
    if not lab.wait_for(lambda client: client.state == "ESTAB"):
        lab.wait_for_end(connection)
    lab.note("connect() has returned", after_s=lab.now)
