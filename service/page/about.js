// What kind of dataset it is, where it came from, and its settings.

function drawAbout(dataset, { body: origin, error }) {
  const { pack, tiling, settings } = dataset;
  const about = { pack, tiling, origin, problem: error?.message, labels: labelKinds(dataset), recipe: settings.recipe };
  show("about", about, aboutRows);
  show("settings", { settings, changed: origin?.changed_settings ?? {} }, settingList);
}

function aboutRows({ pack, tiling, origin, problem, labels, recipe }) {
  const rows = {
    Pack: pack && packText(pack, sampleNoun({ pack, tiling })),
    Source: origin ? sourceText(origin) : problem && errorText(problem),
    Tiles: tiling && `Frames are cut into tiles of ${whole(tiling.size)} px, which overlap by ${percent(tiling.overlap)}.`,
    Labels: labels,
    Recipe: origin && [recipe, changedSettings(origin.changed_settings)],
    Created: origin?.created && moment(origin.created),
  };
  return Object.entries(rows).map(
    ([title, content]) => content && [html("dt", {}, title), html("dd", { "data-key": title }, content)],
  );
}

const packText = ({ epochs, side, shrunk }, noun) =>
  `Each ${noun} is stored once${shrunk ? `, at up to ${whole(side)} px` : ""}, and the trainer's loader makes fresh ` +
  `samples. So a training may change any setting, and its length: ${counted(epochs, "epoch")} by default.`;

const sourceText = ({ sources, source_flags: flags }) =>
  html("span", { class: "mono" }, [...sources, ...flags].map(shellWord).join(" "));

function labelKinds({ has_corners: isOriented, has_polygons: hasPolygons, kpt_shape: shape }) {
  const kinds = [isOriented ? "oriented boxes" : "boxes", hasPolygons && !isOriented && "polygons"];
  return [...kinds, shape && counted(shape[0], "keypoint")].filter(Boolean).join(", ");
}

function changedSettings(changed) {
  const pairs = Object.entries(changed).map(([key, value]) => [" ", html("code", {}, `${key}=${settingText(value)}`)]);
  return pairs.length ? pairs : quiet(", with its defaults");
}

/** A value as `--set` takes it. */
function settingText(value) {
  if (Array.isArray(value)) return value.map(settingText).join() || "none";
  return typeof value === "string" ? value : value === null ? "none" : JSON.stringify(value);
}

function settingList({ settings, changed }) {
  const setBy = { width: "imgsz", height: "imgsz", quality: "lossless", mosaic_until: "close_mosaic" };
  const isChanged = (key) => key in changed || setBy[key] in changed;
  return Object.entries(settings).map(([key, value]) =>
    html(
      "div",
      { class: isChanged(key) ? "changed" : null },
      html("dt", {}, key),
      html("dd", { class: "mono" }, settingText(value)),
    ),
  );
}
