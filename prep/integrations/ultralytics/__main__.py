"""`prep-yolo`: Ultralytics' `yolo` command, with prep's models."""

import sys

import ultralytics
from ultralytics import cfg

from prep.errors import PrepError
from prep.integrations.ultralytics import RTDETR, YOLO
from prep.integrations.ultralytics.arguments import is_own_argument


def main() -> None:
    vars(ultralytics).update(YOLO=YOLO, RTDETR=RTDETR)  # where the command looks for them
    for word in cfg.ARGV[1:]:
        key, equals, text = word.partition("=")
        if equals and is_own_argument(key, value := cfg.smart_value(text)):
            YOLO.command_arguments[key] = value
            cfg.ARGV.remove(word)
    try:
        cfg.entrypoint()
    except PrepError as error:
        sys.exit(f"Error: {error}")
    finally:
        YOLO.command_arguments.clear()


if __name__ == "__main__":
    main()
