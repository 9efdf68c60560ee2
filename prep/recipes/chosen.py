"""Works back from a recipe's settings to the few that a user has to give."""

from dataclasses import asdict
from typing import Any

from prep.errors import PrepError
from prep.recipes.settings import Settings
from prep.recipes.table import RECIPES


def chosen_settings(recipe: str, settings: Settings) -> dict[str, Any]:
    """Returns the fewest values that build `settings`: no default, and none that others imply."""

    def built(given: dict[str, Any]) -> Settings | None:
        try:
            made: Settings = RECIPES[recipe].build_settings(given, lambda message: None)
        except PrepError:
            return None
        return made

    chosen, defaults = asdict(settings), asdict(type(settings)())
    if (wanted := built(chosen)) is None:
        return {key: value for key, value in chosen.items() if value != defaults[key]}
    # Defaults go first: one may stand in for another key, as yolov4's mixup=0 does for mosaic=0.
    for key in sorted(chosen, key=lambda key: chosen[key] != defaults[key]):
        fewer = {other: value for other, value in chosen.items() if other != key}
        if built(fewer) == wanted:
            chosen = fewer
    return chosen
