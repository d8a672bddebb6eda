"""Names of sysctls, and which of them a run may set."""

import re

from deadpeer.model.errors import BadInput

ADDED_IN = {
    "net.ipv4.tcp_syn_linear_timeouts": "6.5",
    "net.ipv4.tcp_shrink_window": "6.5",
    "net.ipv4.tcp_rto_min_us": "6.11",
    "net.ipv4.tcp_rto_max_ms": "6.15",
}

CONNTRACK_MAX = "net.netfilter.nf_conntrack_max"

TIMER_DEFAULTS = {
    "net.ipv4.tcp_keepalive_time": 7200,
    "net.ipv4.tcp_keepalive_intvl": 75,
    "net.ipv4.tcp_keepalive_probes": 9,
    "net.ipv4.tcp_syn_retries": 6,
    "net.ipv4.tcp_syn_linear_timeouts": 4,
    "net.ipv4.tcp_synack_retries": 5,
    "net.ipv4.tcp_retries2": 15,
    "net.ipv4.tcp_orphan_retries": 0,
    "net.ipv4.tcp_fin_timeout": 60,
    "net.ipv4.tcp_rto_min_us": 200_000,
    "net.ipv4.tcp_rto_max_ms": 120_000,
    "net.ipv4.tcp_early_retrans": 3,
    "net.ipv4.tcp_sack": 1,
    "net.ipv4.tcp_invalid_ratelimit": 500,
}
"""The sysctls that decide when a socket dies, as every new network namespace has them."""

# Some kernels show these inside a namespace, and still apply them to the whole machine.
_MACHINE_WIDE = re.compile(
    r"net\.ipv4\.(tcp_allowed_congestion_control|tcp_mem|tcp_max_orphans|udp_mem)"
    r"|net\.core\.(?!somaxconn$).*"
    r"|net\.netfilter\.(?!nf_conntrack_tcp_).*"
)


def sysctl_name(name: str) -> str:
    """The full name of a per-namespace sysctl: tcp_retries2 becomes net.ipv4.tcp_retries2."""
    name = name.strip().removeprefix("/proc/sys/").replace("/", ".")
    full = name if "." in name else f"net.ipv4.{name}"
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)+", full, re.ASCII):
        raise BadInput(f"{name!r} is not a sysctl's name; write it like tcp_retries2 or net.ipv4.tcp_retries2")
    if not full.startswith(("net.ipv4.", "net.ipv6.", "net.core.", "net.netfilter.")) or _MACHINE_WIDE.fullmatch(full):
        raise BadInput(f"{full} is not private to a network namespace; the lab sets only those, like tcp_retries2")
    return full


def short_name(name: str) -> str:
    return name.removeprefix("net.ipv4.") if name.count(".") == 2 else name
