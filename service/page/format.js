// Figures as text.

const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;
const percent = (share) => `${Math.floor(100 * share + 1e-9)}%`;
const sampleNoun = ({ pack, tiling }) => (!pack ? "sample" : tiling ? "tile" : "image");
const shellWord = (text) => (/^[\w/:.,=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function size(bytes) {
  const step = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][step]}`;
}

function duration(seconds) {
  const total = Math.round(seconds);
  const minutes = Math.floor(total / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${total % 60} s` : `${total} s`;
}

const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
