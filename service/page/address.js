// The address holds all that the user has chosen, so that it can be shared, reloaded and gone back to:
//   #demo                                  a dataset
//   #demo/epoch=2&shard=1&page=2           a page of a shard's samples; split=val for val
//   #demo/sample=train-0002-00000045       a sample, open over the page that it is on
//   #demo/problem=clipped.3&problem=tiny   open groups of the source's problems, each with its page
// What was chosen last comes last, and the page scrolls to that.

const SAMPLES_PER_PAGE = 12;
const SAMPLE_KEY = /^(?:train-(\d+)|val)-(\d+)$/;

function readAddress() {
  const [, name, rest] = location.hash.match(/^#?([^/]*)\/?(.*)$/s); // no folder's name holds a slash
  // In an address that someone typed, a %, a + or an & may stand for itself.
  const decoded = new URLSearchParams(`name=${name.replace(/[&+]/g, encodeURIComponent)}`).get("name");
  const query = new URLSearchParams(rest);
  const groups = query.getAll("problem").map((text) => text.split("."));
  const problems = groups.map(([cause, page]) => ({ cause, page: within(page, 1, Infinity) }));
  return { ...Object.fromEntries(query), name: decoded, problems, last: [...query.keys()].at(-1) };
}

/** The address of a place, which names only what cannot be inferred. */
function addressOf({ name, split, epoch, shard, page, sample, problems = [], last }) {
  const samples = { split: split === "val" && split, epoch: split !== "val" && epoch, shard, page: page > 1 && page };
  const shown = Object.entries(sample ? { sample } : samples).filter(([, value]) => value || value === 0);
  const open = problems.map(({ cause, page }) => ["problem", page > 1 ? `${cause}.${page}` : cause]);
  const query = String(new URLSearchParams(last === "problem" ? [...shown, ...open] : [...open, ...shown]));
  return `#${encodeURIComponent(name)}${query && "/"}${query}`;
}

/** Goes to an address. With `replace`, Back skips the one that is left. */
function go(address, { replace = false } = {}) {
  if (address === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** A split's positions, cut into shards as `prep.shards.layout.Partition` cuts them. */
function partitionOf(dataset, split) {
  const samples = dataset[`${split}_samples`];
  const shards = Math.ceil(samples / dataset.shard_size);
  const start = (shard) => Math.floor((shard * samples) / shards);
  return {
    samples,
    shards,
    start,
    shardOf: (position) => Math.floor(((position + 1) * shards - 1) / samples),
    pages: (shard) => Math.ceil((start(shard + 1) - start(shard)) / SAMPLES_PER_PAGE),
  };
}

const within = (text, least, most) => Math.max(Math.min(parseInt(text, 10) || 0, most), least);

/**
 * The place in a dataset that an address names, or the nearest one that exists. A page never
 * crosses a shard's end, so the gallery shows the chosen shard's samples and no others.
 */
function placeIn(dataset, address, defaultEpoch) {
  const key = address.sample?.match(SAMPLE_KEY);
  const asksForVal = key ? !key[1] : address.split === "val";
  const split = asksForVal && dataset.val_samples ? "val" : "train";
  const { samples, shards, start, shardOf, pages } = partitionOf(dataset, split);
  const position = key ? within(key[2], 0, samples - 1) : null;
  const epoch = key ? key[1] : (address.epoch ?? defaultEpoch);
  const shard = key ? shardOf(position) : within(address.shard, 0, shards - 1);
  const page = key
    ? Math.floor((position - start(shard)) / SAMPLES_PER_PAGE) + 1
    : within(address.page, 1, pages(shard));
  const offset = start(shard) + (page - 1) * SAMPLES_PER_PAGE;
  return {
    name: dataset.name,
    split,
    epoch: split === "val" ? 0 : within(epoch, 0, dataset.epochs_total - 1),
    shard,
    page,
    offset,
    count: Math.min(start(shard + 1) - offset, SAMPLES_PER_PAGE),
    sample: address.sample,
    position,
    problems: address.problems,
  };
}

/** The addresses of the pages before and after a place's, with null at the epoch's ends. */
function neighbouringPages(dataset, place) {
  const { shards, pages } = partitionOf(dataset, place.split);
  const { shard, page } = place;
  const earlier = page > 1 ? { page: page - 1 } : shard > 0 && { shard: shard - 1, page: pages(shard - 1) };
  const later = page < pages(shard) ? { page: page + 1 } : shard + 1 < shards && { shard: shard + 1, page: 1 };
  return [earlier, later].map((step) => (step ? addressOf({ ...place, sample: null, ...step }) : null));
}

/** The addresses of the samples before and after the open one, with null at the epoch's ends. */
function neighbouringSamples(dataset, place) {
  const exists = (position) => place.position !== null && position >= 0 && position < dataset[`${place.split}_samples`];
  return [place.position - 1, place.position + 1].map((position) =>
    exists(position) ? addressOf({ ...place, sample: sampleKey(place, position) }) : null,
  );
}

function sampleKey({ split, epoch }, position) {
  const padded = (number, digits) => String(number).padStart(digits, "0");
  return `${split === "val" ? "val" : `train-${padded(epoch, 4)}`}-${padded(position, 8)}`;
}
