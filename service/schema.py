"""The API's queries and responses. Fields may be added in later releases, and none will go."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from prep.errors import redact
from prep.shards.layout import Split
from prep.status.epochs import EpochState, ShardState
from prep.status.state import State
from service.stores import as_text

Text = Annotated[
    str, BeforeValidator(lambda text: redact(as_text(text)) if type(text) is str else text)
]
Time = Annotated[float, Field(description="Seconds since 1970.")]
Box = Annotated[tuple[float, float, float, float], Field(description="x1, y1, x2, y2 in pixels.")]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not match everything


class PageQuery(Query):
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=1000)


class EpochQuery(PageQuery):
    split: Split = "train"
    state: EpochState | None = None


class ShardQuery(PageQuery):
    split: Split | None = None
    epoch: int | None = Field(None, ge=0, description="Implies the train split.")
    state: ShardState | None = None


class SampleQuery(Query):
    split: Split = "train"
    epoch: int = Field(0, ge=0, description="Ignored for val.")
    offset: int = Field(0, ge=0, description="A position in the epoch.")
    limit: int = Field(12, ge=1, le=48)


class ProblemQuery(PageQuery):
    cause: str | None = None


class WaitQuery(Query):
    timeout: float = Field(0, ge=0, le=3600, description="Seconds to wait.")


class Error(BaseModel):
    detail: Text = Field(description="The cause, and what to do about it.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Page(BaseModel):
    total: int = Field(description="How many match, over all pages.")
    next_offset: int | None


class DatasetStatus(BaseModel):
    """A dataset's state and progress, as `prep status` gives them."""

    name: str
    url: Text
    state: State
    cause: Text | None = Field(description="Why it failed.")
    epochs_done: int
    epochs_evicted: int = Field(description="Deleted by a rolling window, and not counted as done.")
    epochs_total: int
    shards_done: int = Field(description="Counts of shards, samples and bytes include val.")
    shards_evicted: int
    shards_total: int
    samples_done: int
    samples_evicted: int
    samples_total: int
    bytes: int
    samples_per_second: float | None = Field(description="While a run is making shards.")
    seconds_left: float | None
    waiting_for: Text | None = Field(description="What a rolling window's run is waiting for.")
    epochs_unneeded: int = Field(description="Never made, as every trainer finished without them.")
    shards_missing: int = Field(description="Those that were done, and are lost.")
    updated: Time | None = Field(description="When the newest shard was written.")


class Pack(BaseModel):
    """A pack's one stored epoch holds each image once. Its samples are made at training time."""

    model_config = ConfigDict(from_attributes=True)

    epochs: int = Field(description="A training's default length.")
    side: int = Field(description="No image has a longer side.")
    shrunk: bool = Field(description="Some images were made smaller for that.")


class Tiling(BaseModel):
    """How the source's frames were cut into tiles."""

    model_config = ConfigDict(from_attributes=True)

    size: int
    overlap: float = Field(description="As a share of `size`.")
    keep_empty: float


class Dataset(DatasetStatus):
    dataset_id: Text
    prep_version: Text
    width: int
    height: int
    train_samples: int = Field(description="In each epoch.")
    epoch_samples: int = Field(description="In a training's epoch, where images have weights.")
    val_samples: int
    shard_size: int
    mosaic_until: int | None = Field(description="The first epoch without mosaic.")
    ahead: int | None = Field(description="The run stays this many epochs ahead of its trainers.")
    evicting: bool = Field(description="The run deletes epochs behind their checkpoints.")
    settings: dict[str, Any]
    names: list[Text]
    class_counts: list[int] = Field(description="Objects in train's source images, or its tiles.")
    pack: Pack | None
    tiling: Tiling | None = None
    has_polygons: bool
    has_corners: bool = Field(False, description="Its boxes are oriented.")
    kpt_shape: list[int] | None


class DatasetOrigin(BaseModel):
    """Where a dataset came from. The fields are those of `prep status --json`."""

    sources: list[Text]
    source_options: dict[str, Any] | None = Field(description="None if they were not recorded.")
    source_flags: list[Text] = Field(description="Those options, as the words of a command.")
    created: Time | None
    changed_settings: dict[str, Any] = Field(description="Those that differ from the defaults.")


class Unreadable(BaseModel):
    name: str
    cause: Text


class DatasetList(BaseModel):
    root: Text
    datasets: list[DatasetStatus]
    unreadable: list[Unreadable]


class Epoch(BaseModel):
    split: Split
    epoch: int
    state: EpochState
    shards_done: int
    shards_missing: int
    shards_total: int
    samples_done: int
    samples_total: int
    bytes: int
    updated: Time | None
    url: Text = Field(description="Its folder. Once whole, that holds a wids `index.json`.")


class EpochPage(Page):
    epochs: list[Epoch]


class Shard(BaseModel):
    split: Split
    epoch: int
    number: int
    state: ShardState
    first_position: int
    samples: int
    url: Text
    bytes: int | None
    sha256: Text | None = Field(description="The tar's, as its index records it.")
    problem: Text | None = Field(description="Its index is damaged, or gives another size.")


class ShardPage(Page):
    shards: list[Shard]


class GridRow(BaseModel):
    split: Split
    epoch: int
    epochs: int = Field(description="How many epochs, from this one on, look the same.")
    runs: list[tuple[ShardState, int]] = Field(description="States and counts, in shard order.")


class Grid(BaseModel):
    rows: list[GridRow]


class Trainer(BaseModel):
    name: Text
    state: Text = Field(description="training, waiting, stopped, failed or finished.")
    cause: Text | None = Field(None, description="Why it failed.")
    at_work: bool = Field(description="It is training or waiting, and its report is fresh.")
    silent: bool = Field(description="It has stopped reporting, with no word of its end.")
    epoch: int = Field(description="From 0.")
    epochs: int
    stored_epoch: int = Field(description="The dataset's epoch that serves its `epoch`.")
    samples: int = Field(description="Consumed in this epoch, by all ranks.")
    world_size: int
    samples_per_second: float = Field(description="Over the last minute; 0 unless it is at work.")
    waiting_share: float = Field(description="Of the minute before its report, spent waiting.")
    checkpoint_epoch: int | None
    holds_from_epoch: int | None = Field(description="The first epoch that it keeps from eviction.")
    time: Time


class TrainerList(BaseModel):
    trainers: list[Trainer]


class SplitCounts(BaseModel):
    images: int
    boxes: int


class Problem(BaseModel):
    cause: Text
    message: Text
    file: Text | None = None
    line: int | None = None
    action: Text | None = None


class ProblemKind(BaseModel):
    cause: Text
    title: Text = Field(description="As `prep check` words it.")
    action: Text | None = Field(description="What was done about each.")
    count: int
    listed: int = Field(description="How many of them the scan recorded one by one.")


class TileCounts(BaseModel):
    frames: int
    frame_boxes: int = Field(description="Before cutting, which puts some in several tiles.")
    tiles: int
    empty: int = Field(description="Tiles that hold no object.")
    empty_left_out: int
    never_whole: int = Field(description="Objects that no tile holds whole.")


class Source(BaseModel):
    name: Text
    format: Text
    weight: float | None = Field(None, description="In a mix: samples an epoch for each image.")
    images: dict[str, int] = Field({}, description="In a mix: its images in each split.")
    unlabelled: list[Text] = Field([], description="Classes that are ignored in its images.")


class Report(Page):
    sources: list[Source]
    splits: dict[str, SplitCounts]
    tiles: dict[str, TileCounts] = Field(description="By split, if the frames were cut into tiles.")
    causes: dict[str, int] = Field(description="How many problems have each cause.")
    kinds: list[ProblemKind] = Field(description="Those causes in words, the commonest first.")
    problems: list[Problem]


class BoxSizes(BaseModel):
    imgsz: int = Field(description="Sizes are in pixels, once an image's long side is this long.")
    small: int = Field(description="Boxes whose area is under 32 × 32.")
    medium: int
    large: int = Field(description="Boxes whose area is 96 × 96 or more.")
    edges: list[float] = Field(description="Of the bins. The first also takes what is smaller.")
    counts: list[list[int]] = Field(description="Boxes by their width's bin, then their height's.")
    ignored: list[int] = Field(description="Ignore regions by class, which the rest leaves out.")


class Regions(BaseModel):
    boxes: list[Box]
    classes: list[int]


class Sample(Regions):
    key: str
    width: int
    height: int
    sources: list[Text]
    keypoints: list[list[tuple[float, float, int]]] | None = None
    polygons: list[list[list[float]]] | None = None
    corners: list[list[float]] | None = Field(None, description="Of oriented boxes: 4 × (x, y).")
    ignore: Regions | None = None
    source_size: list[int] | None = None
    image_id: int | Text | None = None


class DamagedSample(BaseModel):
    key: str
    problem: Text


class SamplePage(Page):
    samples: list[Sample] = Field(description="Without those that are damaged, or not stored.")
    damaged: list[DamagedSample]
