"""When a socket dies, worked out from its settings. Values in, values out: no I/O and no privileges."""
