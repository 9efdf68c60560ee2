// The classes' colours. Each is as far as can be from those before it, so any two are told apart.

const MOST_COLOURS = 128; // later classes use them again

/** Converts sRGB in 0..1 to Oklab, in which distance is how different two colours look. */
function oklab(rgb) {
  const times = (matrix, vector) => matrix.map((row) => row.reduce((sum, x, at) => sum + x * vector[at], 0));
  const linear = rgb.map((value) => value ** 2.2);
  const cones = times([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]], linear);
  return times([[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]], cones.map(Math.cbrt));
}

function distinctColours() {
  const levels = Array.from({ length: 12 }, (_, step) => step / 11);
  const candidates = levels
    .flatMap((red) => levels.flatMap((green) => levels.map((blue) => [red, green, blue])))
    .map((rgb) => ({ rgb, lab: oklab(rgb), gap: Infinity }))
    .filter(({ lab: [light, a, b] }) => light > 0.45 && light < 0.92 && Math.hypot(a, b) > 0.09); // seen on photos
  let next = candidates.find(({ rgb }) => String(rgb) === String([0, levels[9], levels[8]]));
  return Array.from({ length: MOST_COLOURS }, () => {
    const { rgb, lab } = next;
    for (const each of candidates) each.gap = Math.min(each.gap, Math.hypot(...each.lab.map((x, at) => x - lab[at])));
    next = candidates.reduce((farthest, each) => (each.gap > farthest.gap ? each : farthest));
    return `rgb(${rgb.map((value) => Math.round(255 * value)).join(" ")})`;
  });
}

const CLASS_COLOURS = distinctColours();
const classColour = (index) => CLASS_COLOURS[index % MOST_COLOURS];
