// A sample's picture, with its labels drawn over it in the sample's own pixels.

const MOST_CAPTIONS = 40; // more would hide the objects, whose colours and tooltips still name them
const CAPTION_PIXELS = 12;

/** `shownSize` is its longer side on screen, so that dots and text keep one size. */
function picture(sample, url, names, { shownSize, isLarge }) {
  const { width, height } = sample;
  const unit = Math.max(width, height) / shownSize;
  const hasCaptions = isLarge && sample.boxes.length <= MOST_CAPTIONS;
  const objects = sample.boxes.map((box, index) => {
    const name = names[sample.classes[index]];
    const corners = sample.corners?.[index];
    const points = (sample.keypoints?.[index] ?? []).filter(([, , visibility]) => visibility);
    return svg(
      "g",
      { "--colour": classColour(sample.classes[index]) },
      svg("title", {}, name),
      // An oriented box stands for its upright box and for its polygon, which would only blur it.
      corners
        ? svg("polygon", { class: "oriented", points: corners.join(" ") })
        : [(sample.polygons?.[index] ?? []).map((part) => svg("polygon", { points: part.join(" ") })), rectangle(box)],
      points.map(([cx, cy]) => svg("circle", { cx, cy, r: (1.2 + shownSize / 400) * unit })),
      hasCaptions && caption(name, corners ? topCorner(corners) : box, sample, unit),
    );
  });
  const regions = (sample.ignore?.boxes ?? []).map((box, index) => {
    const number = sample.ignore.classes[index];
    const title = svg("title", {}, `${names[number]}, ignored`);
    return svg("g", { class: "ignore", "--colour": classColour(number) }, title, rectangle(box));
  });
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, class: "picture" },
    svg("image", { href: url, width, height }),
    regions,
    objects,
  );
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 ${CAPTION_PIXELS}px ${getComputedStyle(document.documentElement).fontFamily}`;

/** A name just inside a corner, moved and shortened as far as it takes to stay in the picture. */
function caption(name, [left, top], { width, height }, unit) {
  const [margin, size] = [4 * unit, CAPTION_PIXELS * unit];
  const room = (text) => width - 2 * margin - ruler.measureText(text).width * unit;
  let [letters, text] = [[...name], name];
  while (room(text) < 0 && letters.pop()) text = `${letters.join("")}…`;
  const x = margin + Math.max(Math.min(left, room(text)), 0);
  const y = Math.min(Math.max(top, 0) + size + margin / 2, height - margin);
  return svg("text", { x, y, "font-size": size }, text);
}

const rectangle = ([x, y, right, bottom]) => svg("rect", { x, y, width: right - x, height: bottom - y });

const topCorner = (corners) =>
  [0, 2, 4, 6].map((at) => corners.slice(at, at + 2)).reduce((top, each) => (each[1] < top[1] ? each : top));
