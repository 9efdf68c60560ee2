"""What a checkpoint or an export remembers of how prep made its training's pictures."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from prep.errors import redact
from prep.integrations.ultralytics import internals

# It is plain text on the model, so that checkpoints load where prep is not installed.
_ATTRIBUTE = "prep_record"
_EXPORTED = ("pixel_range", "tiling")


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    arguments: dict[str, Any] = field(default_factory=dict)  # prep's own, as `train()` got them
    pixel_range: list[float] | None = None
    tiling: dict[str, Any] | None = None  # `Tiling.to_json`

    @staticmethod
    def of(model: Any) -> "TrainingRecord":
        """The record of a torch model, or of an exported model's file."""
        if isinstance(model, str):
            metadata = internals.BaseBackend.read_metadata(model)
            values = {key: json.loads(metadata[key]) for key in _EXPORTED if key in metadata}
        else:
            values = json.loads(getattr(model, _ATTRIBUTE, "{}"))
        known = {item.name for item in fields(TrainingRecord)}
        return TrainingRecord(**{key: values[key] for key in known.intersection(values)})

    def attach_to(self, model: Any) -> None:
        """A distillation's last checkpoints keep only its student, so that gets it too."""
        for each in (model, getattr(model, "student_model", model)):
            setattr(each, _ATTRIBUTE, as_json(asdict(self)))

    def export_metadata(self) -> dict[str, str]:
        return {key: as_json(value) for key in _EXPORTED if (value := getattr(self, key))}

    def picture_flags(self) -> dict[str, Any]:
        """The source flags that make any source's pictures as the model has learnt them."""
        flags: dict[str, Any] = {"pixel_range": self.pixel_range} if self.pixel_range else {}
        if self.tiling:
            flags |= {"tile": self.tiling["size"], "tile_overlap": self.tiling["overlap"]}
        return flags


def as_json(value: Any) -> str:
    """Paths and NumPy arrays may be among a user's arguments."""

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(inner) for key, inner in item.items()}
        return redact(item) if isinstance(item, str) and "://" in item else item

    return json.dumps(plain(value), default=lambda item: getattr(item, "tolist", item.__str__)())
