"""A loader's position, as users store it. Every later release must read every version."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from prep.errors import PrepError
from prep.events import log
from prep.samples.order import Order
from prep.shards.layout import Split
from prep.shards.manifest import Manifest

STATE_VERSION = 1
_LONGEST_SHOWN = 60
_FIX = "Pass what `ShardLoader.state_dict()` returned."


@dataclass(frozen=True, kw_only=True)
class State:
    epoch: int
    samples: int  # of that epoch, consumed by all ranks together
    seed: int
    # What an epoch that is under way must go on with, though the training's length, the
    # dataset's or the batch size have changed since.
    order: Order | None


def encode_state(
    state: State, manifest: Manifest, split: Split, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """A state as JSON values."""
    head = {"version": STATE_VERSION, "dataset_id": manifest.dataset_id, "split": split}
    training = {"settings": copy.deepcopy(settings), "mosaic_until": manifest.mosaic_until}
    return head | asdict(state) | training


def decode_state(
    state: Mapping[str, Any],
    manifest: Manifest,
    split: Split,
    settings: Mapping[str, Any],
    seed: int,
) -> State:
    """Checks a saved state against this loader, and reads it. `seed` is for one that has none."""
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
    _require_same_settings(state.get("settings", {}), settings)
    if manifest.pack:
        was, now = state.get("mosaic_until"), manifest.mosaic_until
        if split == "train" and None not in (was, now) and was != now:
            log.warning(
                "Mosaic now closes at epoch %s. When the state was saved, that was epoch %s. "
                "If that is not meant, give the loader the same `epochs` and `close_mosaic`.",
                now,
                was,
            )
    epoch, samples, seed = state.get("epoch", -1), state.get("samples", -1), state.get("seed", seed)
    if not all(map(_is_count, (epoch, samples, seed))) or samples > manifest.epoch_length(split):
        raise PrepError(
            f"The loader's state is damaged: epoch {epoch}, samples {samples}, seed {seed}.", _FIX
        )
    return State(epoch=epoch, samples=samples, seed=seed, order=_order(state.get("order")))


def _require_same_settings(saved: Any, current: Mapping[str, Any]) -> None:
    if not isinstance(saved, Mapping):
        raise PrepError(f"The loader's state is damaged: settings {saved}.", _FIX)
    changed = [key for key in saved if key in current and saved[key] != current[key]]
    if changes := [
        f"{key} was {saved[key]} and is now {current[key]}"
        if max(len(str(saved[key])), len(str(current[key]))) <= _LONGEST_SHOWN
        else f"{key} changed"
        for key in changed
    ]:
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
