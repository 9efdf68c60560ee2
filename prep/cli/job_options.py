"""The flags that several commands share."""

from typing import Annotated

import typer

from prep.errors import PrepError

RECIPE_NAMES = "yolov5, ultralytics, yolov4 or darknet."

Recipe = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=RECIPE_NAMES,
        show_default="yolov5, or the one that --hyp is for",
    ),
]
Hyp = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="A YOLOv5 or Ultralytics YAML, a Darknet .cfg, or the preset low, med or high.",
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="One setting, such as degrees=10; `prep settings` lists them. Can be repeated.",
    ),
]
Imgsz = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="The samples' side in pixels, or their height and width, as in 384,640.",
        show_default="640; 608 for yolov4 and darknet",
    ),
]
Seed = Annotated[
    int | None,
    typer.Option(metavar="N", help="The same seed gives the same bytes.", show_default="0"),
]
ShardSize = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The most samples in a shard, and so the pool that partners come from.",
        show_default="512 at 640 px, fewer above",
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Ray workers; 0 works in this process.", show_default="one a CPU"
    ),
]
RayAddress = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Join this Ray cluster (HOST:PORT, or auto)."),
]


def parse_pairs(pairs: list[str] | None) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise PrepError(f"--set {pair} has no value.", "Write it as --set KEY=VALUE.")
        values[key.strip()] = value.strip()
    return values
