// Draws the page whenever the address or an answer changes, and keeps asking while it is in view.

const TICK_MILLISECONDS = 500;
const SENDABLE_TOKEN = /^[ -~]+$/;

const datasetView = new DatasetView();
const answers = new Answers(drawSoon);
let needsToken = false;
let isDrawDue = false;
let nameOnShow;
let isSeeking = false; // for what the address names, which moves down as the answers above it come

/** Answers come in bursts, and one drawing serves them all. */
function drawSoon() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

function draw() {
  isDrawDue = false;
  if (answers.find(({ error }) => error?.status === 401)) return askForToken();
  byId("sign-in").hidden = !needsToken;
  answers.track(() => (needsToken ? drawNothing() : drawDatasets()));
}

function drawDatasets() {
  const list = answers.read("v1/datasets");
  const { root, datasets = [], unreadable = [] } = list.body ?? {};
  const first = datasets.find(({ state }) => state === "running") ?? datasets[0] ?? unreadable[0];
  if (!readAddress().name && first) history.replaceState(null, "", addressOf({ name: first.name }));
  const address = readAddress();
  const { name } = address;
  const links = datasets.map((each) => ({ name: each.name, state: stateOf(each), share: shareMade(each) }));
  show("datasets", { datasets: links, unreadable, current: name }, datasetLinks);
  show("root", root);
  show("first-command", root && `prep run --src demo --epochs 3 --out ${shellWord(`${root}/demo`)}`);
  document.title = name ? `${name} · mosaic-prep` : "mosaic-prep";

  const isEmpty = Boolean(list.body) && !first;
  byId("no-datasets").hidden = !isEmpty;
  const about = name && !isEmpty ? datasetView.draw(answers, address) : datasetView.hide();
  drawTrouble(list.error ?? about?.error, (about ?? list).receivedAt);
  if (list.body && name !== nameOnShow) reveal(name);
  if (isSeeking) seek(address);
}

function reveal(name) {
  nameOnShow = name;
  document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(0, 0); // a dataset's banners are at its top
  isSeeking = true;
}

/** Scrolls to the samples or the problems that an address names, until all has loaded. */
function seek({ last, problems }) {
  const groups = [...document.querySelectorAll("#problems details")];
  const group = groups.find(({ dataset }) => dataset.key === problems.at(-1)?.cause);
  const target = last === "problem" ? group : last && byId("gallery-card");
  target?.scrollIntoView({ block: last === "problem" ? "start" : "nearest" });
  isSeeking = Boolean(answers.find(({ receivedAt }) => !receivedAt));
}

function drawNothing() {
  datasetView.hide();
  show("datasets", null);
  show("root", null);
  byId("no-datasets").hidden = byId("trouble").hidden = true;
}

/** While the store or the service is away, the last answers stay in view, dimmed and dated. */
function drawTrouble(refusal, receivedAt) {
  const outage = answers.find((answer) => answer.outage)?.outage.message ?? causeOfDelay();
  const asOf = receivedAt ? ` This is how things stood at ${new Date(receivedAt).toLocaleTimeString()}.` : "";
  const message = outage ? `${outage}${asOf} Trying again…` : refusal?.message;
  show("trouble", message);
  byId("trouble").hidden = !message;
  document.body.classList.toggle("outdated", Boolean(outage));
}

/** `healthz` never asks the store, so it tells a hung store from a hung service. */
function causeOfDelay() {
  if (!answers.find((answer) => answer.isOverdue)) return null;
  const health = answers.read(HEALTH);
  return health.body && !health.isOverdue ? "The service is waiting for its store." : "The service does not answer.";
}

function askForToken() {
  needsToken = true;
  tellOfToken(sessionStorage.getItem("token") && "That token was refused.");
  sessionStorage.removeItem("token");
  answers.track(drawNothing);
  byId("sign-in").hidden = false;
  byId("token").focus();
}

function tellOfToken(message) {
  show("refused", message);
  byId("refused").hidden = !message;
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!token) return tellOfToken("Enter the token first.");
  if (!SENDABLE_TOKEN.test(token)) return tellOfToken("That is not the token, which is plain ASCII.");
  sessionStorage.setItem("token", token);
  needsToken = false;
  draw();
});
document.addEventListener("click", (event) => {
  const address = event.target.closest("[data-go]")?.dataset.go;
  if (!address) return;
  event.preventDefault();
  go(address);
});
addEventListener("hashchange", (event) => {
  isSeeking = event.isTrusted && !readAddress().sample; // an address was typed, or gone back to
  draw();
});
for (const kind of ["wheel", "touchmove", "pointerdown", "keydown"]) {
  addEventListener(kind, () => (isSeeking = false), { passive: true });
}
history.scrollRestoration = "manual";
setInterval(() => document.hidden || drawSoon(), TICK_MILLISECONDS);
draw();
