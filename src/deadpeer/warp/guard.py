"""Keeps the guest's clock from skipping while anything waits for the host.

To QEMU, a guest that waits for a file looks idle, so its clock would jump to the next timer and programs would see
their own timeouts fire. This process sleeps on the kernel's 9p trace events, and at the lowest priority keeps the CPU
busy for as long as a request is unanswered.
"""

import os
import select
import time
from pathlib import Path
from typing import NoReturn

from deadpeer.linux import syscalls
from deadpeer.linux.processes import process_ids, thread_states
from deadpeer.model.errors import CannotRun

_TRACING = Path("/sys/kernel/tracing")
_SUSPICIOUS_S = 0.005


def start_guard() -> None:
    try:
        syscalls.mount("tracefs", str(_TRACING), "tracefs")
        settings = {"buffer_size_kb": "1024", "buffer_percent": "0", "trace_options": "nocontext-info"}
        settings |= {"events/9p/9p_client_req/enable": "1", "events/9p/9p_client_res/enable": "1"}
        for name, value in settings.items():
            (_TRACING / name).write_text(value)
        trace = os.open(_TRACING / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise CannotRun(
            f"Linux {os.uname().release} is unfit: it cannot trace 9p ({error.strerror}); use a generic kernel"
        ) from None
    if os.fork() == 0:
        _guard(trace)
    os.close(trace)


def _guard(trace: int) -> NoReturn:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    unanswered, heard_at = 0, 0.0
    while True:
        try:
            events = os.read(trace, 1 << 16)
        except BlockingIOError:
            if unanswered <= 0:
                unanswered = 0
                select.select([trace], [], [])
            elif time.monotonic() - heard_at > _SUSPICIOUS_S:
                # A request whose process was killed is never answered in the trace.
                someone_waits = "D" in thread_states(process_ids())
                unanswered, heard_at = unanswered if someone_waits else 0, time.monotonic()
        else:
            unanswered += events.count(b"9p_client_req") - events.count(b"9p_client_res") + events.count(b"LOST")
            heard_at = time.monotonic()
