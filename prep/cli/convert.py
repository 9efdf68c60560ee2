"""`prep convert`: a source as a plain YOLO or COCO folder, for any other trainer."""

from typing import Annotated

import typer

from prep.cli.console import ConsoleListener, printable
from prep.cli.source_options import SourceFlags, with_source_flags
from prep.engine import convert as converter
from prep.sources import SourceOptions
from prep.sources.scan.report import problem_lines
from prep.units import counted


@with_source_flags
def convert(
    sources: Annotated[
        list[str], typer.Argument(metavar="SRC...", help="Any source, a mix or a pack.")
    ],
    to: Annotated[
        str,
        typer.Option(
            metavar="yolo|coco", help="Ultralytics' layout, or that of RF-DETR and Roboflow."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
    *,
    source_flags: SourceFlags,
) -> None:
    """Write a source, repaired and split, as a plain YOLO or COCO folder."""
    options = SourceOptions(sources=tuple(sources), **source_flags)
    done = converter.convert(options, to.lower(), out, ConsoleListener())
    lines = [*problem_lines(done.report, 1), *done.notes, f"Wrote {done.folder}"]
    for split, table in done.splits.items():
        objects = counted(int((~table.labels.ignore).sum()), "object")
        lines.append(f"{split}: {counted(len(table), 'image')}, {objects}")
    print(printable("\n".join(lines)))
