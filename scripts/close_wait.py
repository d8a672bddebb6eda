"""A socket whose peer has closed stays in CLOSE-WAIT until its owner closes it: no timer runs.

Try --keepalive 4s,4s,3: once the peer has forgotten its half, a probe draws an RST, and the error is EPIPE.
"""

from deadpeer import Lab, experiment


@experiment(limit="30s")
def close_wait(lab: Lab) -> None:
    lab.server.listen(linger2="5s")
    connection = lab.client.connect()
    lab.server.accept().close()
    lab.wait_for(lambda owner: owner.state == "CLOSE-WAIT")
    lab.ss()
    lab.wait_for_end(connection)
