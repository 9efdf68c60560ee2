"""YOLOv5's optional pixel effects, drawn over the ranges that it gives Albumentations."""

from collections.abc import Callable, Iterator

from prep.recipes.context import SampleContext
from prep.scene import Blur, Clahe, Effect, Grey, Recompress, Tone


def _kernel(context: SampleContext) -> int:
    return 2 * context.integer("kernel radius", 1, 3) + 1


# In the order applied; each key is also the setting that holds its probability.
EFFECTS: dict[str, Callable[[SampleContext], Effect]] = {
    "blur": lambda context: Blur("box", _kernel(context)),
    "median_blur": lambda context: Blur("median", _kernel(context)),
    "to_gray": lambda context: Grey(),
    "clahe": lambda context: Clahe(context.uniform("clip limit", 1, 4)),
    "brightness_contrast": lambda context: Tone(
        gain=1 + context.spread("contrast", 0.2), offset=context.spread("brightness", 0.2)
    ),
    "gamma": lambda context: Tone(gamma=context.uniform("exponent", 0.8, 1.2)),
    "image_compression": lambda context: Recompress(context.integer("quality", 75, 100)),
}


def draw_effects(settings: object, context: SampleContext) -> Iterator[Effect]:
    for name, draw in EFFECTS.items():
        if context.chance(name, getattr(settings, name)):
            yield draw(context)
