// The epoch-by-shard grid. It paints runs of shards and only what is in view, so its cost does not
// grow with the dataset. Epochs run across, with val as the last column.

const MARGIN = { left: 46, top: 14, right: 2, bottom: 24 };
const ZOOMED_CELL = 14;
const TALLEST_CELL = 20;
const TALLEST_GRID = 300;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class Grid {
  #view = byId("grid");
  #canvas = this.#view.querySelector("canvas");
  #blocks = []; // rectangles of one state: { state, column, columns, row, rows }
  #marks = []; // trainers' positions, in columns
  #epochs = 0;
  #isPack = false; // a pack's one train column is no epoch
  #columns = 0;
  #rows = 0;
  #cell = { width: 1, height: 1 };
  #zoomed = false;
  #chosen = null; // a cell: { column, row }
  #onChoose;

  /** `onChoose` gets the shard that the user asks for. The choice comes back through `update`. */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    new ResizeObserver(() => this.#paint()).observe(this.#view);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#paint());
    this.#view.addEventListener("scroll", () => this.#paint());
    this.#view.addEventListener("keydown", (event) => this.#step(event));
    this.#canvas.addEventListener("click", (event) => this.#choose(this.#cellAt(event)));
    this.#canvas.addEventListener("mousemove", (event) => {
      const shard = this.#shardAt(this.#cellAt(event));
      this.#canvas.title = shard ? `${shardTitle(shard)}: ${shard.state}` : "";
    });
    byId("zoom").addEventListener("click", () => this.#zoom(!this.#zoomed));
    byId("next-missing").addEventListener("click", () => this.#chooseNextMissing());
  }

  get chosen() {
    return this.#chosen && this.#shardAt(this.#chosen);
  }

  reset() {
    this.#chosen = null;
    this.#zoom(false);
  }

  update(dataset, rows, trainers, place) {
    this.#epochs = dataset.epochs_total;
    this.#isPack = Boolean(dataset.pack);
    this.#blocks = [];
    this.#columns = this.#rows = 0;
    for (const { split, epoch, epochs, runs } of rows) {
      const column = split === "val" ? this.#epochs : epoch;
      let row = 0;
      for (const [state, count] of runs) {
        this.#blocks.push({ state, column, columns: epochs, row, rows: count });
        row += count;
      }
      this.#columns = column + epochs;
      this.#rows = Math.max(this.#rows, row);
    }
    // A pack's trainers draw from all of it in every epoch, so they have no place in it.
    this.#marks = trainers
      .filter((trainer) => trainer.state !== "finished" && !this.#isPack)
      .map((trainer) => trainer.stored_epoch + Math.min(trainer.samples / dataset.epoch_samples, 1));
    byId("trainer-key").hidden = this.#isPack;
    byId("evicted-key").hidden = !dataset.epochs_evicted;
    byId("next-missing").hidden = !dataset.shards_missing;
    const before = this.#chosen;
    this.#chosen = { column: place.split === "val" ? this.#epochs : place.epoch, row: place.shard };
    this.#paint();
    if (before?.column !== this.#chosen.column || before.row !== this.#chosen.row) this.#reveal();
  }

  #cellAt({ offsetX, offsetY }) {
    return {
      column: Math.floor((offsetX + this.#view.scrollLeft - MARGIN.left) / this.#cell.width),
      row: Math.floor((offsetY + this.#view.scrollTop - MARGIN.top) / this.#cell.height),
    };
  }

  #shardAt({ column, row }) {
    const covers = (start, count, index) => start <= index && index < start + count;
    const block = this.#blocks.find(
      (each) => covers(each.column, each.columns, column) && covers(each.row, each.rows, row),
    );
    const where = column < this.#epochs ? { split: "train", epoch: column } : { split: "val", epoch: 0 };
    return block && { ...where, number: row, state: block.state, pack: this.#isPack };
  }

  #choose(cell, options) {
    const found = this.#shardAt(cell);
    if (found) this.#onChoose({ split: found.split, epoch: found.epoch, shard: found.number }, options);
  }

  #step(event) {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey) return; // those are Back and Forward
    event.preventDefault();
    const [across, down] = ARROWS[event.key];
    this.#choose({ column: this.#chosen.column + across, row: this.#chosen.row + down }, { replace: true });
  }

  /** Goes down each epoch and then across, and round to the first again. */
  #chooseNextMissing() {
    const missing = this.#blocks.filter((block) => block.state === "missing");
    const order = (a, b) => a.column - b.column || a.row - b.row;
    const { column, row } = this.#chosen;
    // In a block, the next cell is the one below, the top of the next column, or its very first.
    const candidates = missing.flatMap((block) => [
      { column, row: row + 1 },
      { column, row: block.row },
      { column: column + 1, row: block.row },
      { column: block.column, row: block.row },
    ]);
    const later = candidates.filter((cell) => order(cell, this.#chosen) > 0).sort(order);
    const next = later.find((cell) => this.#shardAt(cell)?.state === "missing") ?? missing[0];
    if (next) this.#choose(next);
  }

  #zoom(zoomed) {
    this.#zoomed = zoomed;
    byId("zoom").setAttribute("aria-pressed", zoomed);
    this.#paint();
    this.#reveal();
  }

  /** Scrolls the chosen shard to the middle, if it is out of view. */
  #reveal() {
    if (this.#chosen) {
      const { clientWidth, clientHeight } = this.#view;
      const [x, y, width, height] = this.#place({ ...this.#chosen, columns: 1, rows: 1 });
      const across = x < MARGIN.left || x + width > clientWidth;
      const down = y < MARGIN.top || y + height > clientHeight - MARGIN.bottom;
      this.#view.scrollBy(across ? x - clientWidth / 2 : 0, down ? y - clientHeight / 2 : 0);
    }
    this.#paint();
  }

  #place({ column, columns, row, rows }) {
    const { width, height } = this.#cell;
    const x = MARGIN.left + column * width - this.#view.scrollLeft;
    const y = MARGIN.top + row * height - this.#view.scrollTop;
    return [x, y, columns * width, rows * height];
  }

  /** Sizes the cells, the scrolling area and the canvas. Returns the plot's size on the canvas. */
  #layOut() {
    const frame = { width: MARGIN.left + MARGIN.right, height: MARGIN.top + MARGIN.bottom };
    const fitted = {
      width: (this.#view.clientWidth - frame.width) / this.#columns,
      height: Math.min(TALLEST_GRID / this.#rows, TALLEST_CELL),
    };
    const least = this.#zoomed ? ZOOMED_CELL : 0;
    this.#cell = { width: Math.max(fitted.width, least), height: Math.max(fitted.height, least) };
    byId("zoom").hidden = Math.min(fitted.width, fitted.height) >= ZOOMED_CELL;
    const plot = { width: fitted.width * this.#columns, height: fitted.height * this.#rows };
    const resize = (element, width, height) => {
      element.style.width = `${Math.floor(width + frame.width)}px`;
      element.style.height = `${Math.floor(height + frame.height)}px`;
    };
    resize(byId("grid-extent"), this.#cell.width * this.#columns, this.#cell.height * this.#rows);
    resize(this.#canvas, plot.width, plot.height);
    const scrollbar = this.#view.offsetHeight - this.#view.clientHeight;
    this.#view.style.height = `${Math.floor(plot.height + frame.height) + scrollbar}px`;
    this.#canvas.width = this.#canvas.clientWidth * devicePixelRatio;
    this.#canvas.height = this.#canvas.clientHeight * devicePixelRatio;
    return plot;
  }

  #paint() {
    if (!this.#columns || !this.#view.clientWidth) return;
    const plot = this.#layOut();
    const theme = getComputedStyle(this.#view);
    const pen = this.#canvas.getContext("2d");
    const use = (name) => (pen.fillStyle = pen.strokeStyle = theme.getPropertyValue(`--${name}`));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${theme.fontFamily}`;
    use("quiet");
    this.#paintAxes(pen, plot);
    pen.save();
    pen.beginPath();
    pen.rect(MARGIN.left, MARGIN.top, plot.width, plot.height);
    pen.clip();
    // One missing shard among 100,000 must still be seen, so those are painted last and larger.
    for (const [state, least] of [["evicted", 0], ["done", 0], ["pending", 1], ["missing", 5]]) {
      use(state);
      for (const block of this.#blocks) {
        if (block.state === state) pen.fillRect(...atLeast(least, this.#place(block)));
      }
    }
    this.#paintGaps(pen, plot);
    if (this.#chosen) {
      use("text");
      pen.lineWidth = 2;
      pen.strokeRect(...atLeast(9, this.#place({ ...this.#chosen, columns: 1, rows: 1 })));
    }
    pen.restore();
    use("trainer");
    for (const column of this.#marks) {
      const [x] = this.#place({ column });
      if (x < MARGIN.left) continue;
      pen.fill(new Path2D(`M${x - 6} 2h12l-5 9v${plot.height + 3}h-2v${-plot.height - 3}z`));
    }
  }

  #paintGaps(pen, plot) {
    const gap = (side) => (side < 6 ? 0 : side < 12 ? 1 : 2);
    const [across, down] = [gap(this.#cell.width), gap(this.#cell.height)];
    for (const [, x] of across ? this.#ticks("width", plot, 1) : []) {
      pen.clearRect(Math.round(x - across / 2), MARGIN.top, across, plot.height);
    }
    for (const [, y] of down ? this.#ticks("height", plot, 1) : []) {
      pen.clearRect(MARGIN.left, Math.round(y - down / 2), plot.width, down);
    }
  }

  #paintAxes(pen, plot) {
    const { width, height } = this.#cell;
    const [right, baseline] = [MARGIN.left + plot.width, MARGIN.top + plot.height + 16];
    const hasVal = this.#columns > this.#epochs;
    const valMiddle = hasVal ? this.#place({ column: this.#epochs })[0] + width / 2 : Infinity;
    pen.textAlign = "center";
    for (const [epoch, x] of this.#ticks("width", plot, roundStep(44 / width))) {
      const middle = x + width / 2;
      if (middle < Math.min(valMiddle - 30, right - 8)) pen.fillText(this.#isPack ? "train" : epoch, middle, baseline);
    }
    if (valMiddle <= right) pen.fillText("val", Math.min(valMiddle, right - 7), baseline);
    pen.textAlign = "left";
    if (!this.#isPack) pen.fillText("epoch", 0, baseline);
    pen.fillText("shard", 0, 9);
    pen.textAlign = "right";
    for (const [number, y] of this.#ticks("height", plot, roundStep(20 / height))) {
      const middle = y + height / 2;
      if (middle < baseline - 18) pen.fillText(number, MARGIN.left - 8, middle + 5);
    }
  }

  /** Every `step`th column or row that starts in view, with where it starts. */
  *#ticks(side, plot, step) {
    const [margin, scrolled] =
      side === "width" ? [MARGIN.left, this.#view.scrollLeft] : [MARGIN.top, this.#view.scrollTop];
    const cell = this.#cell[side];
    const first = Math.ceil(scrolled / cell / step) * step;
    for (let index = first; index * cell - scrolled < plot[side] - 0.5; index += step) {
      yield [index, margin + index * cell - scrolled];
    }
  }
}

/** The rectangle on whole pixels, grown about its middle to `least` on each side. */
function atLeast(least, [x, y, width, height]) {
  const [across, down] = [width, height].map((side) => Math.max(least - side, 0) / 2);
  const [left, top] = [Math.round(x - across), Math.round(y - down)];
  return [left, top, Math.round(x + width + across) - left, Math.round(y + height + down) - top];
}

/** The smallest of 1, 2, 5, 10, 20... that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

const shardTitle = ({ split, epoch, number, pack }) =>
  `${split === "val" ? "Val" : pack ? "Train" : `Epoch ${epoch}`}, shard ${number}`;
