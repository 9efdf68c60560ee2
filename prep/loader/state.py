"""A loader's position, as users store it. Every later release must read every version."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from prep.errors import PrepError
from prep.events import log
from prep.loader.layout import BatchPlanner
from prep.recipes.training import TrainingSettings, changed_settings
from prep.samples.order import Order
from prep.validation import Count, validated

STATE_VERSION = 1
_FIX = "Pass what `ShardLoader.state_dict()` returned."


@dataclass(frozen=True, kw_only=True)
class State:
    epoch: Count
    samples: Count  # of that epoch, consumed by all ranks together
    seed: Count
    # What an epoch that is under way must go on with, though the training's length, the
    # dataset's or the batch size have changed since.
    order: Order | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    mosaic_until: int | None = None


def encode_state(state: State, planner: BatchPlanner) -> dict[str, Any]:
    """Returns a state as JSON values, with the dataset and the settings that it belongs to."""
    dataset = {"dataset_id": planner.manifest.dataset_id, "split": planner.split}
    settings, closing = planner.settings.recorded(), planner.settings.mosaic_until
    state = replace(state, settings=settings, mosaic_until=closing)
    return {"version": STATE_VERSION} | dataset | asdict(state)


def decode_state(state: Mapping[str, Any], planner: BatchPlanner) -> State:
    """Checks a saved state against a loader's dataset and settings, and reads it."""
    manifest, split = planner.manifest, planner.split
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise PrepError("This is not a loader's state: it has no version.", _FIX)
    if state["version"] > STATE_VERSION:
        raise PrepError(
            f"The loader's state has version {state['version']}, "
            f"and this prep reads up to {STATE_VERSION}.",
            "Upgrade mosaic-prep.",
        )
    if state.get("dataset_id") != manifest.dataset_id:
        raise PrepError(
            f"The loader's state is from another dataset ({state.get('dataset_id')}), "
            f"not from this one ({manifest.dataset_id}).",
            "Open the dataset that it was saved on, or start this one without a state.",
        )
    if state.get("split") != split:
        raise PrepError(
            f"The loader's state is for the {state.get('split')} split, not for {split}.",
            "Load it into a loader of that split.",
        )
    try:
        saved = validated(State, {"seed": planner.seed, **state})
        if saved.samples > manifest.epoch_length(split):
            raise ValueError(f"samples is {saved.samples}")
    except ValueError as error:
        raise PrepError(f"The loader's state is damaged ({error}).", _FIX) from None
    _require_same_settings(saved.settings, planner.settings)
    was, now = saved.mosaic_until, planner.settings.mosaic_until
    if split == "train" and None not in (was, now) and was != now:
        log.warning(
            f"Mosaic now closes at epoch {now}. When the state was saved, that was epoch {was}. "
            "If that is not meant, give the loader the same `epochs` and `close_mosaic`."
        )
    return saved


def _require_same_settings(saved: dict[str, Any], current: TrainingSettings) -> None:
    if saved and current.settings:  # a setting that is newer than the state had its default then
        saved = {**asdict(type(current.settings)()), **saved}
    if changes := changed_settings(saved, current.recorded()):
        raise PrepError(
            f"The loader's state was saved with other settings: {'; '.join(changes)}.",
            'Give the same ones. To go on with the new ones, remove "settings" from the state.',
        )
