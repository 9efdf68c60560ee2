"""Augmentation recipes. Each draws a sample's scene and labels, and touches no pixels."""

from typing import Any

from prep.recipes import darknet, ultralytics, yolov4, yolov5
from prep.recipes.recipe import Recipe

DEFAULT_RECIPE = "yolov5"
RECIPES: dict[str, Recipe[Any]] = {
    "yolov5": yolov5.RECIPE,
    "ultralytics": ultralytics.RECIPE,
    "yolov4": yolov4.RECIPE,
    "darknet": darknet.RECIPE,
}
