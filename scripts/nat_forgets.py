"""A middlebox forgets a quiet connection, and the next write finds out; keepalive below its limit prevents that.

Try --keepalive 60s,10s,3, which keeps the flow, and --keepalive on, whose two hours do not. Or another --network.
"""

from deadpeer import Lab, experiment


@experiment(network="aws-nat-gateway")
def nat_forgets(lab: Lab) -> None:
    lab.server.listen()
    connection = lab.client.connect()
    lab.wait_for_end(connection, timeout=(lab.network.idle_limit_s or 0) * 1.1 + 1)
    connection.send(b"still there?")
    if lab.wait_for(lambda sender: sender.send_q == 0):
        lab.note("the data was acknowledged: the flow is alive")
    else:
        lab.wait_for_end(connection)
