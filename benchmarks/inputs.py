"""Large inputs for the benchmarks."""

import random
import struct
from pathlib import Path

_SYN, _ACK, _PSH = 0x02, 0x10, 0x08


def write_capture(path: Path, flows: int, packets: int) -> None:
    """Interleaved uploads with a snap length of 128, in which 1% of the segments are sent twice."""
    dice, clock = random.Random(flows), [1.7e9]
    numbers = [[dice.getrandbits(32), dice.getrandbits(32)] for _ in range(flows)]
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 128, 1))

        def write(flow: int, sender: int, flags: int, length: int = 0) -> None:
            hosts, ports = (bytes([192, 0, 2, 1]), bytes([198, 51, 100, 2])), (10000 + flow, 443)
            seq, ack = numbers[flow][sender] % 2**32, numbers[flow][1 - sender] % 2**32
            ip = struct.pack("!BBHHHBBH", 0x45, 0, 52 + length, dice.getrandbits(16), 0x4000, 64, 6, 0)
            tcp = struct.pack("!HHIIBBHHH", ports[sender], ports[1 - sender], seq, ack, 0x80, flags, 502, 0, 0)
            data = bytes(12) + b"\x08\0" + ip + hosts[sender] + hosts[1 - sender] + tcp + b"\1" * 12
            data += bytes(min(length, 128 - len(data)))
            clock[0] += 2e-5
            file.write(struct.pack("<IIII", int(clock[0]), int(clock[0] % 1 * 1e6), len(data), 66 + length) + data)

        for flow in range(flows):
            for sender, flags in ((0, _SYN), (1, _SYN | _ACK)):
                write(flow, sender, flags)
                numbers[flow][sender] += 1
            write(flow, 0, _ACK)
        for _ in range((packets - 3 * flows) // 2):
            flow = dice.randrange(flows)
            for _ in range(2 if dice.random() < 0.01 else 1):
                write(flow, 0, _ACK | _PSH, 1448)
            numbers[flow][0] += 1448
            write(flow, 1, _ACK)
