// What the dataset's source held: its classes, its box sizes, and the problems that the scan found.

const MOST_CLASSES = 2000;
const PROBLEMS_PER_PAGE = 20;

function drawSource(answers, dataset, place) {
  const { name, dataset_id: version } = dataset;
  const where = `in the train ${dataset.tiling ? "tiles" : "source"}`; // tiles overlap, and so share objects
  show("classes-note", `objects ${where}`);
  const sizes = answers.read(route(name, "/box-sizes"), { version });
  show("classes", { names: dataset.names, counts: dataset.class_counts, ignored: sizes.body?.ignored }, classHistogram);

  const measured = dataset.has_corners ? "upright bounds " : "";
  show("box-sizes-note", sizes.body && `${measured}${where}, at ${sizes.body.imgsz} px`);
  show("box-sizes", sizes, ({ body, error }) => (body ? boxSizeChart(body) : error && errorText(error.message)));

  const { body: report, error } = answers.read(route(name, "/report", { limit: 1 }), { version });
  show("splits", { splits: report?.splits ?? {}, tiles: report?.tiles }, splitCounts);
  show("mix", report?.sources.filter(({ weight }) => weight !== null) ?? [], mixRows);
  if (!report) return show("problems", error?.message, errorText);
  const groups = report.kinds.map((kind) => {
    const wanted = place.problems.find(({ cause }) => cause === kind.cause);
    if (!wanted) return { kind };
    const page = Math.min(wanted.page, lastProblemPage(kind));
    const query = { cause: kind.cause, offset: (page - 1) * PROBLEMS_PER_PAGE, limit: PROBLEMS_PER_PAGE };
    const sheet = kind.cause === "near-duplicate" && answers.read(route(name, "/near-duplicates"), { version });
    return { kind, page, sheet, open: answers.read(route(name, "/report", query), { version }) };
  });
  show("problems", { groups, place }, problemGroups);
}

/** Each source of a mix, with the share of an epoch that its weight gives it. */
function mixRows(sources) {
  const samplesOf = ({ weight, images }) => weight * images.train;
  const total = sources.reduce((sum, source) => sum + samplesOf(source), 0);
  return sources.map((source) => {
    const { name, weight, images, unlabelled } = source;
    const counts = Object.entries(images).filter(([, count]) => count).map(([split, count]) => `${whole(count)} ${split}`);
    const share = images.train > 0 && ` · weight ${weight} · ${Math.round((100 * samplesOf(source)) / total)}% of the weighted images`;
    const unknown = unlabelled.length > 0 && quiet(`Does not label ${some(unlabelled)}`);
    return [html("dt", {}, name), html("dd", {}, counts.join(", "), share, unknown)];
  });
}

const some = (names) => names.slice(0, 12).join(", ") + (names.length > 12 ? ` and ${whole(names.length - 12)} more` : "");

function classHistogram({ names, counts, ignored = [] }) {
  const order = [...names.keys()].sort((a, b) => counts[b] - counts[a]);
  const rows = order.slice(0, MOST_CLASSES).map((index) => [
    html("span", { class: "name", title: `${index}: ${names[index]}` }, names[index]),
    bar(counts[index] / Math.max(counts[order[0]], 1), { "--tone": classColour(index) }),
    quiet(whole(counts[index]), ignored[index] > 0 && html("small", {}, ` + ${whole(ignored[index])} ignored`)),
  ]);
  const more = names.length - MOST_CLASSES;
  return [html("div", { class: "histogram" }, rows), more > 0 && quiet(`and ${whole(more)} rarer ones`)];
}

/** A heat map of widths against heights, both on a log scale, beside COCO's three ranges. */
function boxSizeChart({ edges, counts, small, medium, large }) {
  const [side, left, top] = [220, 40, 8];
  const cell = side / counts.length;
  const most = Math.max(...counts.flat());
  const span = (bin) => `${+edges[bin].toPrecision(3)}–${+edges[bin + 1].toPrecision(3)}`;
  const cells = counts.map((column, across) =>
    column.map((count, up) => {
      const place = { x: across * cell, y: side - (up + 1) * cell, width: cell, height: cell };
      const title = `${counted(count, "box", "boxes")}, ${span(across)} px wide and ${span(up)} px high`;
      const opacity = 0.12 + 0.88 * Math.sqrt(count / most);
      return count > 0 && svg("rect", { class: "cell", ...place, opacity }, svg("title", {}, title));
    }),
  );
  const ticks = edges.map((edge, bin) => [edge, bin * cell]).filter(([edge]) => Math.log2(edge) % 2 === 1);
  const chart = svg(
    "svg",
    { viewBox: `${-left} ${-top} ${side + left + 14} ${side + top + 32}`, role: "img", "aria-label": "Box widths against heights" },
    svg("path", { d: `M0 0H${side}V${side}H0zM0 ${side}L${side} 0` }),
    ticks.map(([edge, at]) => [
      svg("path", { d: `M${at} 0V${side}M0 ${side - at}H${side}` }),
      svg("text", { x: at, y: side + 14, "text-anchor": "middle" }, edge),
      svg("text", { x: -5, y: side - at + 4, "text-anchor": "end" }, edge),
    ]),
    cells,
    svg("text", { x: side / 2, y: side + 29, "text-anchor": "middle" }, "width"),
    svg("text", { transform: `translate(${10 - left} ${side / 2}) rotate(-90)`, "text-anchor": "middle" }, "height"),
  );
  const ranges = [[small, "small", "under 32 px"], [medium, "medium", "32 to 96 px"], [large, "large", "96 px and over"]];
  const rows = ranges.map(([count, name, range]) =>
    html("li", {}, html("strong", {}, whole(count)), ` ${name}`, quiet(range)),
  );
  return [chart, html("ul", {}, rows)];
}

const splitCounts = ({ splits, tiles }) =>
  Object.entries(splits).map(([split, { images, boxes }]) => {
    const counts = `${counted(images, tiles[split] ? "tile" : "image")}, ${counted(boxes, "box", "boxes")}`;
    return [html("dt", {}, split), html("dd", {}, counts, tiles[split] && tileCounts(tiles[split]))];
  });

const tileCounts = ({ frames, frame_boxes: boxes, empty_left_out: leftOut, never_whole: neverWhole }) => [
  `, from ${counted(frames, "frame")} with ${counted(boxes, "box", "boxes")}`,
  leftOut > 0 && quiet(`${counted(leftOut, "empty tile")} left out (--keep-empty)`),
  neverWhole > 0 && quiet(`${counted(neverWhole, "object")} whole in no tile (--tile-overlap)`),
];

const lastProblemPage = ({ listed }) => Math.max(Math.ceil(listed / PROBLEMS_PER_PAGE), 1);

/** The address with a group of problems open at a page, or folded if there is none. */
function problemAddress(place, { cause }, page) {
  const others = place.problems.filter((each) => each.cause !== cause);
  return addressOf({ ...place, problems: page ? [...others, { cause, page }] : others, last: "problem" });
}

/** One folded group for each kind of problem. The address says which are open. */
function problemGroups({ groups, place }) {
  const details = groups.map(({ kind, page, sheet, open }) => {
    const toggled = problemAddress(place, kind, open ? null : 1);
    const title = `${whole(kind.count)} × ${kind.title}`;
    return html(
      "details",
      { "data-key": kind.cause, open: open ? "" : null },
      html("summary", { "data-go": toggled }, title, kind.action && quiet(` (${kind.action})`)),
      open && [
        sheet && duplicateSheet(sheet),
        problemPager(kind, page, place),
        html("ul", {}, open.body?.problems.map(problemLine)),
        open.error && errorText(open.error.message),
      ],
    );
  });
  return details.length ? details : quiet("Nothing had to be repaired or left out.");
}

const duplicateSheet = ({ body, error }) =>
  body
    ? html("img", { src: body, alt: "Val images beside their near-duplicates in train" })
    : error && html("p", {}, quiet("prep preview --duplicates draws these pairs side by side."));

function problemPager(kind, page, place) {
  const { count, listed } = kind;
  const to = (other) => (other >= 1 && other <= lastProblemPage(kind) ? problemAddress(place, kind, other) : null);
  const range = `${whole((page - 1) * PROBLEMS_PER_PAGE + 1)}–${whole(Math.min(page * PROBLEMS_PER_PAGE, listed))}`;
  const total = listed < count ? `the ${whole(listed)} that the scan recorded` : whole(count);
  return (
    count > PROBLEMS_PER_PAGE &&
    html(
      "div",
      { class: "controls" },
      goButton("Earlier problems", "‹", to(page - 1)),
      goButton("Later problems", "›", to(page + 1)),
      quiet(`${range} of ${total}`),
    )
  );
}

const problemLine = ({ file, line, message }) =>
  html("li", {}, file && html("span", { class: "mono" }, line === null ? file : `${file}:${line}`), quiet(message));
