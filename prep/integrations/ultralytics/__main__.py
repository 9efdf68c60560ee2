"""`prep-yolo`: Ultralytics' `yolo` command, with prep's models."""

import sys

import ultralytics
from ultralytics.cfg import entrypoint

from prep.errors import PrepError
from prep.integrations.ultralytics import RTDETR, YOLO


def main() -> None:
    vars(ultralytics).update(YOLO=YOLO, RTDETR=RTDETR)  # where the command looks for them
    try:
        entrypoint()
    except PrepError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
