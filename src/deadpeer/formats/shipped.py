"""Where the catalogue and the network profiles are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def shipped(folder: str) -> Path:
    """Inside the package when installed from a wheel; at the top of the checkout otherwise."""
    in_wheel = _PACKAGE / "shipped" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent.parent / folder
