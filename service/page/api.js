// The service's latest answers. The page is drawn from them, and whatever a drawing reads is asked
// for again and again until a later drawing no longer reads it. So no part has retries of its own,
// and a late answer cannot land in the wrong place.

const RENEW_MILLISECONDS = 2000;
const OVERDUE_MILLISECONDS = 4000;
const GIVE_UP_MILLISECONDS = 60_000; // the first listing of a large bucket takes many seconds
const HEALTH = "healthz";

/** Paths are relative, so the page also works under a proxy's prefix. */
const route = (name, rest = "", query = {}) =>
  `v1/datasets/${encodeURIComponent(name)}${rest}?${new URLSearchParams(query)}`;

/** Gives `{ body }` or `{ error }`. An image's body is an object URL. */
async function request(path, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  try {
    const response = await fetch(new URL(path, location.href), { headers, signal, cache: "no-store" });
    const { ok, status } = response;
    if (!ok) {
      const { detail } = await response.json().catch(() => ({}));
      return { error: { status, message: detail ?? `The service answered ${status}.` } };
    }
    const isImage = response.headers.get("content-type")?.startsWith("image/");
    return { body: isImage ? URL.createObjectURL(await response.blob()) : await response.json() };
  } catch {
    return { error: { status: 0, message: "The service does not answer." } };
  }
}

let freeConnections = 5; // of the six that a browser opens to one host
const queued = [];

/** Keeps a connection free for `healthz`, which must get through while a hung store holds the rest. */
async function requestInTurn(path, signal) {
  if (path === HEALTH) return request(path, signal);
  if (freeConnections) freeConnections--;
  else await new Promise((start) => queued.push(start));
  const answer = await request(path, signal);
  if (queued.length) queued.shift()();
  else freeConnections++;
  return answer;
}

/** Whether an error is the service's or the store's, and so says nothing about what was asked. */
const isOutage = (error) => error.status === 0 || error.status >= 500;

/** One path's latest answer. During an outage it keeps the last one from before. */
class Answer {
  body;
  error;
  outage;
  receivedAt = 0;
  #askedAt = -Infinity;
  #version;
  #pending = null;

  get isOverdue() {
    return Boolean(this.#pending) && performance.now() - this.#askedAt > OVERDUE_MILLISECONDS;
  }

  async renewIfDue(path, { version, isFinal = () => true }, onAnswer) {
    const age = performance.now() - this.#askedAt;
    if (this.#pending) return age > GIVE_UP_MILLISECONDS && this.#pending.abort();
    const lasts = version !== undefined && this.body && !this.outage && isFinal(this.body);
    if (version === this.#version && (lasts || age < RENEW_MILLISECONDS)) return;
    const pending = (this.#pending = new AbortController());
    this.#askedAt = performance.now();
    this.#version = version;
    const { body, error } = await requestInTurn(path, pending.signal);
    if (this.#pending !== pending) return release(body);
    this.#pending = null;
    this.outage = error && isOutage(error) ? error : undefined;
    if (!this.outage) {
      release(this.body);
      Object.assign(this, { body, error, receivedAt: Date.now() });
    }
    onAnswer();
  }

  discard() {
    this.#pending?.abort();
    this.#pending = null;
    release(this.body);
  }
}

const release = (body) => typeof body === "string" && URL.revokeObjectURL(body);

class Answers {
  #byPath = new Map();
  #unread = new Set();
  #onAnswer;

  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  /**
   * The latest answer for a path. With a `version`, a body is not asked for again until the
   * version changes, unless `isFinal(body)` says that it may yet improve.
   */
  read(path, options = {}) {
    if (!this.#byPath.has(path)) this.#byPath.set(path, new Answer());
    this.#unread.delete(path);
    const answer = this.#byPath.get(path);
    answer.renewIfDue(path, options, this.#onAnswer);
    return answer;
  }

  /** Calls `draw`, and forgets every answer that it did not read. */
  track(draw) {
    this.#unread = new Set(this.#byPath.keys());
    draw();
    for (const path of this.#unread) {
      this.#byPath.get(path).discard();
      this.#byPath.delete(path);
    }
  }

  find(test) {
    return [...this.#byPath.values()].find(test);
  }
}
