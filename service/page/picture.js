// A sample's picture, with its labels drawn over it in the sample's own pixels.

const MOST_CAPTIONS = 40; // more would hide the objects, whose colours and tooltips still name them

/** `shownSize` is roughly how large it will be on screen, so that dots and text keep one size. */
function picture(sample, url, names, shownSize) {
  const { width, height } = sample;
  const unit = Math.max(width, height) / shownSize;
  const hasCaptions = shownSize > 400 && sample.boxes.length <= MOST_CAPTIONS;
  const objects = sample.boxes.map((box, index) => {
    const name = names[sample.classes[index]];
    const corners = sample.corners?.[index];
    const points = (sample.keypoints?.[index] ?? []).filter(([, , visibility]) => visibility);
    const [x, y] = corners ? topCorner(corners) : box;
    const caption = { x: x + 4 * unit, y: y + 14 * unit, "font-size": 12 * unit };
    return svg(
      "g",
      { "--colour": classColour(sample.classes[index]) },
      svg("title", {}, name),
      // An oriented box stands for its upright box and for its polygon, which would only blur it.
      corners
        ? svg("polygon", { class: "oriented", points: corners.join(" ") })
        : [(sample.polygons?.[index] ?? []).map((part) => svg("polygon", { points: part.join(" ") })), rectangle(box)],
      points.map(([cx, cy]) => svg("circle", { cx, cy, r: (1.2 + shownSize / 400) * unit })),
      hasCaptions && svg("text", caption, name),
    );
  });
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, class: "picture" },
    svg("image", { href: url, width, height }),
    svg("g", { class: "ignore" }, (sample.ignore?.boxes ?? []).map(rectangle)),
    objects,
  );
}

const rectangle = ([x, y, right, bottom]) => svg("rect", { x, y, width: right - x, height: bottom - y });

const topCorner = (corners) =>
  [0, 2, 4, 6].map((at) => corners.slice(at, at + 2)).reduce((top, each) => (each[1] < top[1] ? each : top));
