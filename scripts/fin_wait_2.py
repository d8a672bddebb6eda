"""A closed socket whose peer never closes leaves FIN-WAIT-2 silently after tcp_fin_timeout.

Try --sysctl tcp_fin_timeout=65: above 60, it lasts only twice the excess, here 10 s.
"""

from deadpeer import Lab, experiment


@experiment
def fin_wait_2(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.server.accept()
    connection.close()
    lab.wait_for(lambda closer: closer.state == "FIN-WAIT-2")
    lab.ss()
    lab.wait_for_end(connection)
