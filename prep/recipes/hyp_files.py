"""Reads users' own settings files: YOLOv5 and Ultralytics YAML, and Darknet `.cfg`."""

import re
from collections.abc import Callable, Collection
from typing import Any

import yaml

from prep.errors import NotFoundError, PrepError
from prep.recipes.settings import suggestion
from prep.store import open_file
from prep.text import NOT_UTF8, decode_text, load_yaml

MAX_BYTES = 1_000_000

# Trainers' keys that look like misspelt augmentation keys.
_LOOKALIKES = {
    "boxes",
    "cache",
    "copy_paste_mode",
    "multi_scale",
    "fl_gamma",
    "image_size",
    "show_boxes",
    "weights",
    "class_weight",
}
_DETECTION_LAYERS = ("region", "yolo", "gaussian_yolo", "detection")
_WHEN_ABSENT = {"hue": 0, "saturation": 1, "exposure": 1, "jitter": 0.2}
_NET_KEYS = ("width", "height", "hue", "saturation", "exposure", "flip")
_YOLOV4_NET_KEYS = ("mosaic", "mixup", "cutmix", "letter_box", "blur", "gaussian_noise")
_NOT_APPLIED = {"resize": 1, "mosaic_bound": 0, "adversarial_lr": 0, "track": 0}


def read_text(place: str) -> str:
    """Reads a file of settings, and refuses a large one unread."""
    store, name = open_file(place)
    too_large = PrepError(f"{place} is over {MAX_BYTES:,} bytes.", "Give a file of settings.")
    if (entry := store.stat(name)) and entry.size > MAX_BYTES:
        raise too_large
    try:
        data = store.read(name)
    except NotFoundError as error:
        raise PrepError(f"There is no file {place}.", "Check the path.") from error
    if len(data) > MAX_BYTES:  # a pipe has no size
        raise too_large
    try:
        return decode_text(data)
    except UnicodeError as error:
        raise PrepError(f"{place} {NOT_UTF8}.", "Save it again as UTF-8.") from error


def parse_yaml(text: str, place: str) -> dict[Any, Any]:
    body, _ = load_yaml(text, place, _Loader)
    if not isinstance(body, dict):
        raise PrepError(f"{place} holds no `key: value` lines.", "Give a file of settings.")
    return body


class _Loader(yaml.SafeLoader):
    """Reads a Python tag, as saved arguments often have, as plain data. Nothing is built."""


_Loader.add_multi_constructor(
    "tag:yaml.org,2002:python/",
    lambda loader, tag, node: loader.construct_sequence(node) if tag == "tuple" else f"<{tag}>",
)


def yaml_settings(
    text: str,
    place: str,
    known: Collection[str],
    of_other_recipes: Collection[str],
    warn: Callable[[str], None],
) -> dict[str, Any]:
    """Reads the augmentation keys of a hyp file, or of a saved `args.yaml` or `opt.yaml`."""
    body = parse_yaml(text, place)
    if isinstance(body.get("hyp"), dict):
        body = body | body["hyp"]
    elif body.get("hyp"):  # an `opt.yaml` of YOLOv5 before 6.2
        raise PrepError(
            f"{place} only names its file of hyperparameters, and does not hold them.",
            "Give that file, or the hyp.yaml that the training saved beside this one.",
        )
    values = {str(key): value for key, value in body.items() if value is not None}
    unknown = sorted(values.keys() - known - _LOOKALIKES)
    if unused := [
        key for key in unknown if values[key] and (key in of_other_recipes or key == "paste_in")
    ]:
        warn(f"{place}: this recipe does not apply {', '.join(unused)}.")
    for key in unknown:
        if key in of_other_recipes:
            continue
        if meant := suggestion(key, known, cutoff=0.8):
            warn(f"{place}: {key!r} is not a setting, and is passed over. Did you mean {meant}?")
    if values.get("augmentations"):
        warn(f"{place}: `augmentations` is passed over. Give them as --set albumentations=FILE.")
    mode = "flip" if "copy_paste_mode" in known else values.get("copy_paste_mode", "flip")
    if values.get("copy_paste") and mode != "flip":
        warn(f"{place}: copy_paste_mode is passed over; only --recipe ultralytics applies it.")
    settings = {key: value for key, value in values.items() if key in known}
    for key, value in settings.items():
        if isinstance(value, str) and (digits := re.fullmatch(r"(-?\d+),(\d+)", value)):
            as_range = f", or [{digits[1]}, {digits[2]}] for a range" * (key == "scale")
            raise PrepError(
                f"{place}: `{key}: {value}` has a comma in its number.",
                f"Write {digits[1]}.{digits[2]}{as_range}.",
            )
    if not settings:
        raise PrepError(
            f"{place} holds no augmentation setting of this recipe.",
            "Give a hyperparameter file; a dataset YAML goes to --src.",
        )
    if "hue_shift" in known and {"task", "mode"} <= body.keys():
        settings.setdefault("hue_shift", True)  # Ultralytics' arguments, whose hsv_h is added
    return settings


def cfg_settings(
    text: str, place: str, recipe: str | None, warn: Callable[[str], None]
) -> tuple[str, dict[str, Any]]:
    """Reads a Darknet `.cfg`. Unless a recipe is given, its last detection layer chooses one."""
    sections = _sections(text, place)
    net = next((keys for name, keys in sections if name in ("net", "network")), {})
    layers = [section for section in sections if section[0] in _DETECTION_LAYERS]
    if not layers or not {"width", "height"} <= net.keys():
        raise PrepError(
            f"{place} lacks a [net] section with width and height, or a [yolo] or [region] layer.",
            "Give a detector's .cfg.",
        )
    kind, layer = layers[-1]
    is_yolo = kind.endswith("yolo")
    recipe = recipe or ("yolov4" if is_yolo else "darknet")
    most_boxes = (200 if recipe == "yolov4" else 90) if is_yolo else 30
    values: dict[str, Any] = {**_WHEN_ABSENT, "max": most_boxes}
    values |= {key: net[key] for key in _NET_KEYS if key in net}
    values |= {key: layer[key] for key in ("jitter", "max") if key in layer}
    values["random"] = _differs(layer.get("random"), 0)
    extras = {key: net[key] for key in _YOLOV4_NET_KEYS if key in net}
    unused = [key for key, off in _NOT_APPLIED.items() if _differs((net | layer).get(key), off)]
    if recipe == "yolov4":
        values |= {"mosaic": 0} | extras
    else:
        unused += [key for key, value in extras.items() if _differs(value, 0)]
    if unused:
        warn(f"{place}: the {recipe} recipe does not apply {', '.join(unused)}.")
    return recipe, values


def _differs(text: str | None, off: float) -> bool:
    try:
        return text is not None and float(text) != off
    except ValueError:
        return True


def _sections(text: str, place: str) -> list[tuple[str, dict[str, str]]]:
    sections: list[tuple[str, dict[str, str]]] = []
    for number, written in enumerate(text.splitlines(), 1):
        # Darknet drops all spaces, and reads a number up to whatever follows it.
        line = re.sub(r"\s+|[#;].*", "", written)
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append((line[1:-1].lower(), {}))
        elif equals and sections:
            sections[-1][1].setdefault(key.lower(), value)
        elif line:
            raise PrepError(
                f"{place}, line {number}: {written.strip()[:60]!r} is not understood.",
                "A .cfg holds [section] lines, each followed by key=value lines.",
            )
    return sections
