"""Checks on where results go, made before the wait for them begins."""

import os
from pathlib import Path

from deadpeer.model.errors import BadInput

CHART_SUFFIXES = (".png", ".svg", ".pdf")


def check_chart_path(path: Path) -> None:
    if path.suffix.lower() not in CHART_SUFFIXES:
        raise BadInput(f"cannot tell the chart's format from {path}; end it in {', '.join(CHART_SUFFIXES)}")
    check_file_path(path)


def check_file_path(path: Path) -> None:
    try:
        if path.is_dir():
            raise BadInput(f"{path} is a folder; name a file")
        if not path.parent.is_dir():
            raise BadInput(f"cannot write {path}: there is no folder {path.parent}; make it first")
        if not os.access(path if path.exists() else path.parent, os.W_OK) or path.absolute().is_relative_to("/proc"):
            raise BadInput(f"cannot write {path}: permission denied; choose another place")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}; choose another place") from None
