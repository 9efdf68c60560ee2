// A page of the chosen shard's samples, and the viewer that shows one of them large.

/** Differs once shards have come or gone. */
const contentVersion = (dataset) =>
  [dataset.dataset_id, dataset.shards_done, dataset.shards_evicted, dataset.updated].join();

const readImage = (answers, { name, dataset_id: version }, key) =>
  answers.read(route(name, `/samples/${encodeURIComponent(key)}/image`), { version });

function drawGallery(answers, dataset, place, shardState) {
  const { split, epoch, offset, count } = place;
  show("gallery-title", { sample: "Samples", image: "Images", tile: "Tiles" }[sampleNoun(dataset)]);
  show("sample-range", `${whole(offset)}–${whole(offset + count - 1)} of ${whole(dataset[`${split}_samples`])}`);
  show("sample-pager", neighbouringPages(dataset, place), ([earlier, later]) => [
    goButton("Earlier samples", "‹", earlier),
    goButton("Later samples", "›", later),
  ]);
  drawSampleFields(dataset, place);
  if (shardState !== "done") return show("gallery", shardState, (state) => quiet(NO_SAMPLES[state]));

  const { body, error } = answers.read(route(dataset.name, "/samples", { split, epoch, offset, limit: count }), {
    version: contentVersion(dataset),
    isFinal: ({ samples }) => samples.length === count,
  });
  const tiles = Array.from({ length: count }, (_, index) => {
    const key = sampleKey(place, offset + index);
    const sample = body?.samples.find((each) => each.key === key);
    const image = sample && readImage(answers, dataset, key);
    const problem = body?.damaged.find((each) => each.key === key)?.problem ?? image?.error?.message;
    return { key, sample, url: image?.body, problem, address: addressOf({ ...place, sample: key }) };
  });
  const problem = error?.message ?? tiles.find((tile) => tile.problem)?.problem;
  show("gallery", { tiles, problem, names: dataset.names }, galleryTiles);
}

const NO_SAMPLES = {
  pending: "This shard is not written yet.",
  missing: "This shard is missing, and its samples with it.",
  evicted: "This shard's epoch was evicted. Add --restore to the prep run command to make it again.",
};

let fieldsShow; // the split and epoch last put in the fields, which must not undo what is being typed

function drawSampleFields(dataset, { name, split, epoch }) {
  const [splitField, epochField] = [byId("sample-split"), byId("sample-epoch")];
  splitField.hidden = !dataset.val_samples;
  epochField.max = dataset.epochs_total - 1;
  epochField.parentElement.hidden = split === "val" || dataset.epochs_total === 1;
  const chosen = JSON.stringify([name, split, epoch]);
  if (fieldsShow === chosen) return;
  fieldsShow = chosen;
  splitField.value = split;
  epochField.value = epoch;
}

const galleryTiles = ({ tiles, problem, names }) => [
  tiles.map(({ key, sample, url, problem, address }) =>
    html(
      "a",
      { class: url ? "thumbnail sample" : "thumbnail", "aria-label": key, href: address },
      url ? picture(sample, url, names, { shownSize: 220 }) : problem && errorText("damaged"),
    ),
  ),
  problem && errorText(problem),
];

function drawViewer(answers, dataset, place) {
  const key = place.sample;
  if (!key) return byId("viewer").close();
  const path = route(dataset.name, `/samples/${encodeURIComponent(key)}`);
  const { body: sample, error, outage } = answers.read(path, { version: contentVersion(dataset) });
  const url = sample && readImage(answers, dataset, key).body;
  const problem = (error ?? outage)?.message;
  const back = addressOf({ ...place, sample: null });
  const neighbours = neighbouringSamples(dataset, place);
  // The first drawing lays the frame out, and the next sizes the captions for it.
  const { clientWidth, clientHeight } = document.querySelector("#viewer .frame") ?? {};
  const shownSize = sample && Math.max(sample.width, sample.height) * Math.min(clientWidth / sample.width, clientHeight / sample.height);
  show("viewer", { key, sample, url, problem, back, neighbours, shownSize, names: dataset.names }, viewerContent);
  if (byId("viewer").open) return;
  byId("viewer").showModal();
  drawViewer(answers, dataset, place);
}

const viewerContent = ({ key, sample, url, problem, back, neighbours: [previous, next], shownSize, names }) =>
  html(
    "div",
    {},
    html("div", { class: "frame" }, url && shownSize > 0 && picture(sample, url, names, { shownSize, isLarge: true })),
    html(
      "div",
      {},
      html(
        "div",
        { class: "card-head" },
        html("h2", { class: "mono" }, key),
        html(
          "div",
          { class: "controls" },
          goButton("Previous sample", "‹", previous),
          goButton("Next sample", "›", next),
          goButton("Close", "×", back),
        ),
      ),
      problem && errorText(problem),
      sample && sampleFacts(sample, names),
    ),
  );

function classCounts(classes, names, kind = "") {
  const counts = new Map();
  for (const index of classes) counts.set(index, (counts.get(index) ?? 0) + 1);
  const items = [...counts].map(([index, count]) =>
    html("li", { class: `swatched ${kind}`, "--colour": classColour(index) }, names[index], quiet(` × ${count}`)),
  );
  return html("ul", {}, items);
}

function sampleFacts(sample, names) {
  const ignored = sample.ignore?.classes ?? [];
  return [
    html("h3", {}, `${counted(sample.boxes.length, "object")} in ${sample.width} × ${sample.height}`),
    classCounts(sample.classes, names),
    ignored.length > 0 && [
      html("h3", {}, `${counted(ignored.length, "ignore region")}, dashed`),
      classCounts(ignored, names, "ignore"),
    ],
    html("h3", {}, "Sources"),
    html("ul", { class: "mono" }, sample.sources.map((source) => html("li", {}, sourceName(source)))),
  ];
}

/** A tile is named by its frame, and then by its bounds in it. */
function sourceName(source) {
  const [, frame, x, y, width, height] = source.match(/^(.*)#xywh=(\d+),(\d+),(\d+),(\d+)$/s) ?? [];
  return frame ? [frame, " ", quiet(`${width}×${height} at ${x},${y}`)] : source;
}
