"""A loader's position, as users store it. Every later release must read every version."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from prep.errors import PrepError
from prep.events import log
from prep.loader.layout import BatchPlanner
from prep.recipes.training import TrainingSettings, changed_settings
from prep.samples.order import Order

STATE_VERSION = 1
_FIX = "Pass what `ShardLoader.state_dict()` returned."


@dataclass(frozen=True, kw_only=True)
class State:
    epoch: int
    samples: int  # of that epoch, consumed by all ranks together
    seed: int
    # What an epoch that is under way must go on with, though the training's length, the
    # dataset's or the batch size have changed since.
    order: Order | None


def encode_state(state: State, planner: BatchPlanner) -> dict[str, Any]:
    """Returns a state as JSON values, with the dataset and the settings that it belongs to."""
    manifest, settings = planner.manifest, planner.settings
    head = {"version": STATE_VERSION, "dataset_id": manifest.dataset_id, "split": planner.split}
    training = {"settings": settings.recorded(), "mosaic_until": settings.mosaic_until}
    return head | asdict(state) | training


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
    _require_same_settings(state.get("settings", {}), planner.settings)
    was, now = state.get("mosaic_until"), planner.settings.mosaic_until
    if split == "train" and None not in (was, now) and was != now:
        log.warning(
            f"Mosaic now closes at epoch {now}. When the state was saved, that was epoch {was}. "
            "If that is not meant, give the loader the same `epochs` and `close_mosaic`."
        )
    epoch, samples = state.get("epoch", -1), state.get("samples", -1)
    seed = state.get("seed", planner.seed)
    if not all(map(_is_count, (epoch, samples, seed))) or samples > manifest.epoch_length(split):
        raise PrepError(
            f"The loader's state is damaged: epoch {epoch}, samples {samples}, seed {seed}.", _FIX
        )
    return State(epoch=epoch, samples=samples, seed=seed, order=_order(state.get("order")))


def _require_same_settings(saved: Any, current: TrainingSettings) -> None:
    if not isinstance(saved, Mapping):
        raise PrepError(f"The loader's state is damaged: settings {saved}.", _FIX)
    if saved and current.settings:  # a setting that is newer than the state had its default then
        saved = {**asdict(type(current.settings)()), **saved}
    if changes := changed_settings(saved, current.recorded()):
        raise PrepError(
            f"The loader's state was saved with other settings: {'; '.join(changes)}.",
            'Give the same ones. To go on with the new ones, remove "settings" from the state.',
        )


def _order(saved: Any) -> Order | None:
    match saved:
        case None:
            return None
        case {"stored_epoch": stored, "shuffle": int() | None as shuffle, "batch": batch} if (
            _is_count(stored) and (batch is None or (_is_count(batch) and batch > 0))
        ):
            return Order(stored, shuffle, batch)
    raise PrepError(f"The loader's state is damaged: order {saved}.", _FIX)


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0
