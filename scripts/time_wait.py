"""Whoever closes first holds the port for 60 s in TIME-WAIT, so a small port range runs out."""

import errno
import socket

from deadpeer import Lab, experiment


@experiment(sysctls={"ip_local_port_range": "40000 40001"})
def time_wait(lab: Lab) -> None:
    lab.server.listen()
    for _ in range(2):
        connection, accepted = lab.client.connect(), lab.server.accept()
        connection.close()
        accepted.recv(1)
        accepted.close()
        lab.wait_for(lambda closer: closer.state == "TIME-WAIT", connection)
    lab.client.ss()
    with socket.socket(connection.family) as third:
        code = third.connect_ex((lab.server.address, lab.server.port))
        lab.note(f"a third connect(): {errno.errorcode[code]}", connect=errno.errorcode[code])
        try:
            third.bind((lab.client.address, 0))
        except OSError as error:
            lab.note(f"and bind() first: {errno.errorcode[error.errno or 0]}", bind=errno.errorcode[error.errno or 0])
    lab.wait_for_end()
