"""An incident whose truth is known, captured by the real tcpdump and ss on the lab's client."""

import subprocess
from pathlib import Path

from deadpeer.linux.tools import find_tool
from support import job, run_all

TRUTH = {
    4001: "healthy",
    4002: "syn-unanswered",
    4003: "keepalive-unanswered",
    4004: "data-unacknowledged",
    4005: "zero-window",
    4006: "reset",
    4007: "half-closed",
}
CAPTURES = {
    "ethernet": ["-i", "eth0"],
    "sll": ["-i", "any", "-y", "LINUX_SLL"],
    "sll2": ["-i", "any", "-y", "LINUX_SLL2"],
}
SS_FORMS = {
    "plain": ["-tno"],
    "no header": ["-tnoH"],
    "everything": ["-tanoipem"],
    "one line": ["-tnoiO"],
    "with netid": ["-tunao"],
    "state filter": ["-tnoi", "state", "established"],
}

_SCRIPT = """
from deadpeer.linux import capabilities
os.chdir(FOLDER)
tcpdumps = []
for name, flags in CAPTURES.items():
    with capabilities.lent():
        command = [TCPDUMP, *flags, "-n", "-U", "--immediate-mode", "-s", "200", *(["-Z", "root"] * (os.geteuid() == 0)), "-w", "-", "tcp"]
        tcpdumps.append(subprocess.Popen(command, stdout=open(name + ".pcap", "wb"), stderr=subprocess.PIPE))
    while b"listening" not in tcpdumps[-1].stderr.readline(): pass
for port in TRUTH:
    lab.server.listen(port, **({"receive_buffer": 2048} if port == 4005 else {}))
    if port == 4002: continue
    c = lab.client.connect(port, keepalive="2,1,3" if port == 4003 else "off"); s = lab.server.accept()
    c.send(b"hello"); s.recv(5); s.send(b"hi"); c.recv(2); lab.wait_for(lambda state: not state.send_q, s)
    if port == 4001: c.sendall(bytes(20_000)); s.recv(20_000, socket.MSG_WAITALL); c.close(); s.recv(1); s.close()
    if port in (4003, 4004): lab.blackhole(flow=c)
    if port == 4004: c.send(b"anyone?")
    if port == 4005: c.send(bytes(10_000))
    if port == 4006: lab.inject_reset(c)
    if port == 4007: s.shutdown(socket.SHUT_WR)
    if port == 4003: probed = c
lab.drop("syn"); lab.client.connect(4002, wait=False)
log = open("loop.log", "wb", buffering=0)
while lab.state(probed):
    subprocess.run("date; ss -tnoi", shell=True, stdout=log, env={"TZ": "UTC", "PATH": os.environ["PATH"]})
    if lab.state(probed) and lab.state(probed).retries == 2 and not os.path.exists("plain.ss"):
        for name, flags in SS_FORMS.items(): subprocess.run(["ss", *flags], stdout=open(name + ".ss", "wb"))
    lab.sleep(0.25)
lab.sleep(0.3)
for tcpdump in tcpdumps:  # Or it might see the RSTs with which the lab ends.
    while ") S " not in open(f"/proc/{tcpdump.pid}/stat").read(): lab.sleep(0.01)
    tcpdump.terminate(); tcpdump.wait()
"""


def stage_incident(place, folder: Path, *, ipv6):
    constants = {
        "FOLDER": str(folder),
        "TCPDUMP": find_tool("tcpdump"),
        "TRUTH": TRUTH,
        "CAPTURES": CAPTURES,
        "SS_FORMS": SS_FORMS,
    }
    script = job("".join(f"{name} = {value!r}\n" for name, value in constants.items()) + _SCRIPT, place, ipv6=ipv6)
    script.folder = folder / "recording"
    run_all({0: script})[0]()
    return folder


def tcpdump_text(capture, *flags):
    command = [find_tool("tcpdump"), "-r", "-", *flags]
    return subprocess.run(
        command, input=Path(capture).read_bytes(), capture_output=True, check=True, env={"TZ": "UTC"}
    ).stdout.decode()
