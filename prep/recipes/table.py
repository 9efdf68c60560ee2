"""The recipes, by name."""

from typing import Any

from prep.recipes import darknet, yolov4, yolov5
from prep.recipes.recipe import Recipe

DEFAULT_RECIPE = "yolov5"
RECIPES: dict[str, Recipe[Any]] = {
    "yolov5": yolov5.RECIPE,
    "yolov4": yolov4.RECIPE,
    "darknet": darknet.RECIPE,
}
