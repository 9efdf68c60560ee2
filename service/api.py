"""The routes under `/v1`. All are async: the store is only ever read through the caches."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from prep.errors import DamagedError, NotFoundError
from prep.shards.layout import sample_key
from prep.shards.reader import require_planned
from service import paging, schema
from service.contents import ContentCache, evicted_error
from service.datasets import DatasetMonitor, RootMonitor, Snapshot

_WAIT_STEP_SECONDS = 0.25
_MEDIA_TYPES = {"jpg": "image/jpeg", "png": "image/png"}
_MEANINGS = {
    401: "The bearer token is absent or wrong.",
    404: "There is no such dataset, epoch or sample.",
    408: "The time-out passed first.",
    409: "The dataset is damaged, or the awaited epoch will not come.",
    422: "The query is not valid.",
    503: "The store cannot be reached, or the service is stopping.",
}


def errors(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": schema.Error, "description": _MEANINGS[code]} for code in codes}


async def _root(request: Request) -> RootMonitor:
    root: RootMonitor = request.app.state.root
    return root


async def _contents(request: Request) -> ContentCache:
    contents: ContentCache = request.app.state.contents
    return contents


async def _monitor(
    request: Request, name: Annotated[str, Path(description="The dataset's folder under ROOT.")]
) -> DatasetMonitor:
    return await (await _root(request)).monitor(name)


RootDep = Annotated[RootMonitor, Depends(_root)]
ContentsDep = Annotated[ContentCache, Depends(_contents)]
MonitorDep = Annotated[DatasetMonitor, Depends(_monitor)]
SampleKey = Annotated[str, Path(examples=["train-0000-00000000", "val-00000000"])]

router = APIRouter(prefix="/v1/datasets", responses=errors(401, 503))
_IN_DATASET = errors(404, 409, 422)


@router.get("")
async def list_datasets(root: RootDep) -> schema.DatasetList:
    found, unreadable = await root.snapshots()
    statuses: list[schema.DatasetStatus] = [snapshot.dataset for _, snapshot in found]
    return schema.DatasetList(root=root.store.url, datasets=statuses, unreadable=unreadable)


@router.get("/{name}", responses=_IN_DATASET, response_model=schema.Dataset)
async def get_dataset(monitor: MonitorDep) -> Response:
    return Response((await monitor.snapshot.get()).body, media_type="application/json")


@router.get("/{name}/origin", responses=_IN_DATASET)
async def get_origin(monitor: MonitorDep) -> schema.DatasetOrigin:
    """The dataset's source, its date, and the settings that were changed for it."""
    return await monitor.origin.get()


@router.get("/{name}/epochs", responses=_IN_DATASET)
async def list_epochs(
    monitor: MonitorDep, query: Annotated[schema.EpochQuery, Query()]
) -> schema.EpochPage:
    return paging.epoch_page(await monitor.snapshot.get(), query)


@router.get("/{name}/epochs/{epoch}/ready", responses=_IN_DATASET | errors(408))
async def wait_for_epoch(
    request: Request,
    monitor: MonitorDep,
    epoch: Annotated[int, Path(ge=0)],
    query: Annotated[schema.WaitQuery, Query()],
) -> schema.Epoch:
    """Answers as soon as all of a train epoch's shards are done, or it is clear they won't be."""
    deadline = time.monotonic() + query.timeout
    while True:
        snapshot = await monitor.snapshot.get()
        require_planned(snapshot.store, snapshot.manifest, "train", epoch)
        stored, dataset = snapshot.epochs.get(("train", epoch)), snapshot.dataset
        if stored and stored.state == "done":
            return paging.describe_epoch(snapshot, "train", epoch, stored)
        if stored and stored.state == "evicted":
            raise HTTPException(409, str(evicted_error(epoch)))
        if dataset.state == "failed":
            raise HTTPException(
                409, f"Epoch {epoch} is not done, and the run failed: {dataset.cause}"
            )
        if dataset.epochs_unneeded:
            raise HTTPException(
                409, f"Epoch {epoch} was not made: the run ended when every trainer had finished."
            )
        left = deadline - time.monotonic()
        if left <= 0 or await request.is_disconnected():
            raise HTTPException(
                408, f"Epoch {epoch} is not done, and the run is {dataset.state}. Ask again."
            )
        await asyncio.sleep(min(left, _WAIT_STEP_SECONDS))


@router.get("/{name}/shards", responses=_IN_DATASET)
async def list_shards(
    monitor: MonitorDep, contents: ContentsDep, query: Annotated[schema.ShardQuery, Query()]
) -> schema.ShardPage:
    """Train shards by epoch, then val."""
    snapshot = await monitor.snapshot.get()
    found, total = paging.shard_page(snapshot, query)
    return schema.ShardPage(
        total=total,
        next_offset=paging.next_offset(query.offset, query.limit, total),
        shards=await asyncio.gather(*(contents.shard(snapshot, *each) for each in found)),
    )


@router.get("/{name}/grid", responses=_IN_DATASET)
async def get_grid(monitor: MonitorDep) -> schema.Grid:
    """Every shard's state in one small answer."""
    return paging.grid(await monitor.snapshot.get())


@router.get("/{name}/trainers", responses=_IN_DATASET)
async def list_trainers(monitor: MonitorDep) -> schema.TrainerList:
    return schema.TrainerList(
        trainers=[schema.Trainer(**vars(t)) for t in await monitor.trainers()]
    )


@router.get("/{name}/report", responses=_IN_DATASET)
async def get_report(
    monitor: MonitorDep, query: Annotated[schema.ProblemQuery, Query()]
) -> schema.Report:
    """What the source held, and all that was repaired or skipped."""
    report = await monitor.report.get()
    problems = [problem for problem in report.problems if query.cause in (None, problem.cause)]
    return schema.Report(
        total=len(problems),
        next_offset=paging.next_offset(query.offset, query.limit, len(problems)),
        sources=report.sources,
        splits=report.splits,
        tiles=report.tiles.splits if report.tiles else {},
        causes={kind.cause: kind.count for kind in report.kinds},
        kinds=report.kinds,
        problems=problems[query.offset : query.offset + query.limit],
    )


@router.get(
    "/{name}/near-duplicates",
    responses=_IN_DATASET | {200: {"content": {"image/jpeg": {}}}},
    response_class=Response,
)
async def get_near_duplicates(monitor: MonitorDep, contents: ContentsDep) -> Response:
    """A sheet of the first pairs of near-duplicates, if the command that made it found any."""
    sheet = await contents.near_duplicates(await monitor.snapshot.get())
    return Response(sheet, media_type="image/jpeg")


@router.get("/{name}/box-sizes", responses=_IN_DATASET)
async def get_box_sizes(monitor: MonitorDep, contents: ContentsDep) -> schema.BoxSizes:
    """The train source's boxes, counted by width and height."""
    return await contents.box_sizes(await monitor.snapshot.get())


@router.get("/{name}/samples", responses=_IN_DATASET)
async def list_samples(
    monitor: MonitorDep, contents: ContentsDep, query: Annotated[schema.SampleQuery, Query()]
) -> schema.SamplePage:
    """The labels and sources of consecutive samples."""
    snapshot = await monitor.snapshot.get()
    require_planned(snapshot.store, snapshot.manifest, query.split, query.epoch)
    total = snapshot.manifest.partition(query.split).samples
    positions = range(query.offset, min(query.offset + query.limit, total))
    keys = [sample_key(query.split, query.epoch, position) for position in positions]
    found = await asyncio.gather(*(_try_labels(contents, snapshot, key) for key in keys))
    return schema.SamplePage(
        total=total,
        next_offset=paging.next_offset(query.offset, query.limit, total),
        samples=[each for each in found if isinstance(each, schema.Sample)],
        damaged=[each for each in found if isinstance(each, schema.DamagedSample)],
    )


async def _try_labels(
    contents: ContentCache, snapshot: Snapshot, key: str
) -> schema.Sample | schema.DamagedSample | None:
    """Reads a sample's labels, so that one which is absent or damaged spoils only itself."""
    try:
        return await contents.labels(snapshot, key)
    except DamagedError as error:
        return schema.DamagedSample(key=key, problem=str(error))
    except NotFoundError:
        return None


@router.get("/{name}/samples/{key}", responses=_IN_DATASET)
async def get_sample(monitor: MonitorDep, contents: ContentsDep, key: SampleKey) -> schema.Sample:
    return await contents.labels(await monitor.snapshot.get(), key)


@router.get(
    "/{name}/samples/{key}/image",
    responses=_IN_DATASET | {200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}},
    response_class=Response,
)
async def get_image(monitor: MonitorDep, contents: ContentsDep, key: SampleKey) -> Response:
    """The stored bytes, checked against their checksum."""
    sample = await contents.sample(await monitor.snapshot.get(), key)
    return Response(bytes(sample.image), media_type=_MEDIA_TYPES[sample.extension])
