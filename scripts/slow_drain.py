"""A fixed timeout cuts off a slow but healthy download; judging its pace keeps it, and still catches a stuck one."""

from contextlib import suppress

from deadpeer import Lab, LabSocket, experiment

SIZE, FIXED_TIMEOUT_S, MIN_BYTES_PER_S, CHECK_EVERY_S = 150_000, 4, 12_000, 2


@experiment(subject="server", send_buffer="200K", linger="0s", limit="1m")
def slow_drain(lab: Lab) -> None:
    def download(bytes_per_s: int) -> LabSocket:
        reader, sender = lab.client.connect(receive_buffer=8192), lab.server.accept()
        sender.sendall(bytes(SIZE))

        def read() -> None:
            with suppress(ConnectionResetError):
                while bytes_per_s and reader.recv(bytes_per_s // 5):
                    lab.sleep("200ms")

        lab.client.background(read)
        return sender

    lab.server.listen()
    senders = {"slow, by pace": download(20_000), "slow, by timeout": download(20_000), "stuck, by pace": download(0)}
    before = {name: sender.unsent() for name, sender in senders.items()}
    while senders:
        lab.sleep(CHECK_EVERY_S)
        for name, sender in list(senders.items()):
            unsent = sender.unsent()  # tcpi_notsent_bytes. TIOCOUTQ also counts the bytes in flight.
            pace, before[name] = (before[name] - unsent) // CHECK_EVERY_S, unsent
            too_slow = lab.now > FIXED_TIMEOUT_S if "timeout" in name else pace < MIN_BYTES_PER_S
            verdict = "all sent" if not unsent else "cut off" if too_slow else "kept"
            lab.note(f"{name}: {pace} B/s, unsent {unsent}, TIOCOUTQ {sender.queued()}: {verdict}", **{name: verdict})
            if verdict == "cut off":
                sender.close()
            if verdict != "kept":
                del senders[name]
