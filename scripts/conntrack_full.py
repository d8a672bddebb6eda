"""A full conntrack table drops new SYNs silently: of 10 connections through a table of 7, three stall in connect."""

from deadpeer import Lab, experiment


@experiment(warp_only=True, idle_limit="1h", limit="5m")
def conntrack_full(lab: Lab) -> None:
    lab.limit_conntrack(7)  # The limit is machine-wide, so this takes a guest.
    lab.server.listen()
    connections = [lab.client.connect(wait=False, subject=number == 9) for number in range(10)]
    lab.sleep("2s")
    states = [state.state for state in lab.client.sockets().values()]
    lab.note(f"{states.count('ESTAB')} connected, {states.count('SYN-SENT')} stalled", connected=states.count("ESTAB"))
    lab.wait_for_end(connections[-1])
