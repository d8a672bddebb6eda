"""Nobody answers the SYN: connect() retries for over two minutes, and keepalive has no say.

Try --user-timeout 5s, --syn-count 2, or --sysctl tcp_syn_linear_timeouts=0 for the schedule before Linux 6.5.
"""

from deadpeer import Lab, experiment


@experiment
def syn_sent(lab: Lab) -> None:
    lab.server.listen()
    lab.drop("syn")
    connection = lab.client.connect(wait=False)
    lab.client.ss()
    lab.wait_for_end(connection)
