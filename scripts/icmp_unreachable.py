"""An ICMP error does not end an established connection: it only changes the errno that the timeout reports."""

from deadpeer import Lab, experiment


@experiment(user_timeout="5s")
def icmp_unreachable(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.blackhole()
    connection.send(b"hello world")
    lab.inject_icmp("host-unreachable")
    lab.wait_for_end(connection)
