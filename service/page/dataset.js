// One dataset's view: a drawing of the address and of the service's answers.

const RATES_KEPT = 150;

class DatasetView {
  #grid = new Grid((shard, options) => this.#go(shard, options));
  #place = null;
  #rates = []; // the service keeps no history, so the page keeps its own
  #ratedAt = 0;

  constructor() {
    const [split, epoch, viewer] = ["sample-split", "sample-epoch", "viewer"].map(byId);
    split.addEventListener("change", () => this.#go({ split: split.value, epoch: null, shard: 0 }));
    epoch.addEventListener("change", () => {
      if (epoch.reportValidity()) this.#go({ epoch: epoch.valueAsNumber, page: this.#place.page });
    });
    byId("draw-labels").addEventListener("change", ({ target }) =>
      document.body.classList.toggle("no-labels", !target.checked),
    );
    const closeViewer = () => this.#go({ page: this.#place.page });
    viewer.addEventListener("cancel", closeViewer);
    viewer.addEventListener("keydown", ({ key, altKey, metaKey }) => {
      const label = { ArrowLeft: "Previous sample", ArrowRight: "Next sample" }[key];
      if (label && !altKey && !metaKey) viewer.querySelector(`[aria-label="${label}"]`).click();
    });
    viewer.addEventListener("click", ({ target }) => target === viewer && closeViewer());
  }

  /** Returns the answer about the dataset itself, which says why if it cannot be shown. */
  draw(answers, address) {
    const parts = ["", "/grid", "/trainers", "/origin"].map((part) => answers.read(route(address.name, part)));
    const [about, grid, training, origin] = parts;
    if (!about.body || !grid.body) {
      this.hide();
      return about;
    }
    const [dataset, { rows }, trainers] = [about.body, grid.body, training.body?.trainers ?? []];
    const isNew = dataset.name !== this.#place?.name;
    const firstKept = rows.find(({ split, runs }) => split === "train" && runs[0][0] !== "evicted");
    const place = (this.#place = placeIn(dataset, address, firstKept?.epoch));
    this.#noteRate(dataset.samples_per_second, about.receivedAt, isNew);

    byId("dataset").hidden = false;
    byId("trainers-card").hidden = !trainers.length && !training.error;
    show("heading", dataset, heading);
    show("notice", { dataset, trainers }, notice);
    show("figures", { dataset, rates: this.#rates }, figures);
    show("trainers", { trainers, perEpoch: dataset.epoch_samples, problem: training.error?.message }, trainerTable);
    drawAbout(dataset, origin);
    if (isNew) this.#grid.reset();
    this.#grid.update(dataset, rows, trainers, place);
    const query = { split: place.split, epoch: place.epoch, offset: place.shard, limit: 1 };
    const stored = answers.read(route(dataset.name, "/shards", query));
    const shard = { ...stored.body?.shards[0], ...this.#grid.chosen, noun: sampleNoun(dataset) };
    show("shard", { ...shard, problem: shard.problem ?? stored.error?.message }, shardDetails);
    drawGallery(answers, dataset, place, shard.state);
    drawSource(answers, dataset, place);
    drawViewer(answers, dataset, place);
    return about;
  }

  hide() {
    this.#place = null;
    byId("viewer").close();
    byId("dataset").hidden = true;
  }

  /** Goes to the first page of a shard, unless `change` names another. */
  #go(change, options) {
    go(addressOf({ ...this.#place, page: 1, sample: null, ...change }), options);
  }

  #noteRate(rate, receivedAt, isNew) {
    if (isNew || rate === null) this.#rates = [];
    if (rate !== null && receivedAt !== this.#ratedAt) this.#rates = [...this.#rates, rate].slice(-RATES_KEPT);
    this.#ratedAt = receivedAt;
  }
}
