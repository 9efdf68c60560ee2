// The parts of the page that only turn an answer into elements.

const RESUME = "Run the same prep run command again to go on.";

const shareMade = (dataset) => (dataset.samples_done + dataset.samples_evicted) / dataset.samples_total;
const stateOf = (dataset) => (dataset.waiting_for ? "waiting" : dataset.state);

function datasetLinks({ datasets, unreadable, current }) {
  const link = (name, state, ...below) =>
    html(
      "a",
      { "data-key": name, href: addressOf({ name }), class: state, "aria-current": name === current ? "page" : null },
      html("span", { class: "name" }, name),
      below,
    );
  return [
    datasets.map(({ name, state, share }) =>
      link(name, state, quiet(state === "running" ? percent(share) : state), bar(share)),
    ),
    unreadable.map(({ name }) => link(name, "failed", quiet("unreadable"))),
  ];
}

const heading = (dataset) => [
  html("h1", {}, dataset.name),
  pill(stateOf(dataset)),
  html("span", { class: "mono quiet" }, dataset.url),
];

function notice({ dataset, trainers }) {
  const { state, cause, waiting_for: awaited, shards_missing: missing, epochs_unneeded: unneeded } = dataset;
  const isWindow = dataset.ahead !== null;
  const lost = `${counted(missing, "shard")} went missing after being written.`;
  const isAway = ({ silent, state }) => silent || state === "stopped" || state === "failed";
  const holders = trainers.filter((trainer) => isAway(trainer) && trainer.holds_from_epoch !== null);
  const banner = (tone, title, text) =>
    html("p", { class: `banner ${tone}` }, html("strong", {}, title), " ", text);
  return [
    state === "failed" && banner(state, "The run failed.", cause),
    state === "stalled" && banner(state, "Work is left, and no run is at it.", missing && isWindow ? "" : RESUME),
    awaited &&
      banner("waiting", `The run is waiting for ${awaited}.`, `It stays ${counted(dataset.ahead, "epoch")} ahead of training.`),
    unneeded > 0 &&
      banner("complete", "Every trainer has finished.", `${counted(unneeded, "epoch was", "epochs were")} not needed.`),
    state === "running" &&
      dataset.tiling &&
      !shareMade(dataset) &&
      banner(state, "No shard yet.", "The frames are cut into tiles first."),
    missing > 0 && banner("missing", lost, isWindow ? "prep verify --repair makes up the loss." : "The next run makes up the loss."),
    trainers.map(({ name, cause }) => cause && banner("failed", `${name} failed.`, cause)),
    holders.map(({ name, silent, holds_from_epoch: epoch }) =>
      banner("silent", `${name} ${silent ? "is silent" : "has not finished"}.`, `It holds epochs from ${epoch} until it resumes, or prep release lets it go.`),
    ),
  ];
}

function figures({ dataset, rates }) {
  const figure = (title, value, unit, below) =>
    html(
      "div",
      { class: "card figure" },
      html("h3", {}, title),
      html("p", {}, html("strong", {}, value), " ", quiet(unit)),
      below,
    );
  const outOf = (field, noun = field, more = 0) =>
    `${whole(dataset[`${field}_done`] + more)} of ${whole(dataset[`${field}_total`])} ${noun}`;
  const samples = `${sampleNoun(dataset)}s`;
  const { samples_per_second: rate, seconds_left: left, bytes, updated, epochs_evicted: evicted } = dataset;
  const share = shareMade(dataset);
  const lastShard = quiet(updated ? `Last shard ${moment(updated)}` : "No shard yet");
  const grows = dataset.state !== "complete" && share > 0 && !dataset.evicting && !evicted;
  const projected = grows ? `of about ${size(bytes / share)}` : "";
  const epochs = dataset.pack
    ? quiet(dataset.epochs_done ? "Ready for any number of epochs" : "Not yet whole")
    : quiet(`${outOf("epochs")} ready`, evicted > 0 && `, ${whole(evicted)} evicted`);
  const pace = dataset.ahead === null ? `${samples}/s` : `samples/s, ${counted(dataset.ahead, "epoch")} ahead`;
  const progress = bar(share, { class: `bar ${dataset.state}` });
  return [
    figure("Progress", percent(share), outOf("shards", "shards", dataset.shards_evicted), progress),
    rate === null
      ? figure("Throughput", "–", "", lastShard)
      : figure("Throughput", whole(rate), pace, sparkline(rates)),
    figure("Time left", left === null ? "–" : duration(left), "", epochs),
    figure("Stored", size(bytes), projected, quiet(outOf("samples", samples))),
  ];
}

function sparkline(rates) {
  const values = rates.length > 1 ? rates : [...rates, ...rates];
  const highest = Math.max(...values, 1);
  const line = values.map((rate, index) => `${index} ${1 - (0.9 * rate) / highest}`).join("L");
  return svg(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${values.length - 1} 1`, preserveAspectRatio: "none" },
    svg("path", { d: `M0 1L${line}V1z`, class: "area" }),
    svg("path", { d: `M${line}` }),
  );
}

const shardDetails = (shard) => [
  html("p", {}, html("strong", {}, shardTitle(shard)), pill(shard.state), shard.url && shardSize(shard)),
  html("p", { class: "mono" }, shard.url),
  html("p", { class: "mono quiet" }, shard.sha256 && `sha256 ${shard.sha256}`),
  shard.problem && errorText(shard.problem),
];

const shardSize = ({ samples, bytes, noun }) => quiet(counted(samples, noun), bytes !== null && ` · ${size(bytes)}`);

function trainerTable({ trainers, perEpoch, problem }) {
  if (problem) return errorText(problem);
  const titles = ["Name", "State", "Position", "Ranks", "Samples/s", "Waiting for data"];
  const rows = trainers.map((trainer) => {
    const { epoch, epochs, state, at_work: atWork } = trainer;
    const epochsDone = epoch + Math.min(trainer.samples / perEpoch, 1);
    const position =
      state === "finished"
        ? [bar(1), counted(epochs, "epoch")]
        : [bar(epochsDone / epochs), `Epoch ${epoch + 1}/${epochs}`]; // as prep train prints it
    const isOverdue = !atWork && (state === "training" || state === "waiting");
    const cells = [
      trainer.name,
      pill(trainer.silent ? "silent" : isOverdue ? "overdue" : state),
      html("span", { class: "position" }, position),
      whole(trainer.world_size),
      atWork ? whole(trainer.samples_per_second) : "–",
      atWork ? `${(100 * trainer.waiting_share).toFixed(1)}%` : "–",
    ];
    return html("tr", {}, cells.map((cell, column) => html("td", { "data-title": titles[column] }, cell)));
  });
  const head = html("tr", {}, titles.map((title) => html("th", {}, title)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, rows));
}
