"""deadpeer explain"""

from pathlib import Path

import click

from deadpeer.cli import flags, terminal


@click.command("explain")
@click.argument("paths", nargs=-1, required=True, metavar="DIR...", type=click.Path(path_type=Path))
@flags.plot
@flags.as_json
@flags.full
def command(paths: tuple[Path, ...], plot: Path | None, as_json: bool, full: bool) -> None:
    """Show stored recordings again."""
    from deadpeer.cli.live import TimelinePrinter
    from deadpeer.formats.folder import recordings_in
    from deadpeer.usecases import result

    results = [result.load(folder) for path in paths for folder in recordings_in(path)]
    for index, each in enumerate(results):
        if as_json:
            terminal.show_json(each.as_json())
            continue
        if index:
            terminal.show()
        TimelinePrinter(fold=not full).finish(each.timeline)
    if plot:
        result.plot(results, plot)
        terminal.notice(f"Chart in {plot}")
