// What every view uses: the server, the history of labels, and small pieces of the page.
// Names of files and classes are only ever set as text.

export const $ = (id) => document.getElementById(id);

/** Fires `status` whenever `shared.status` is new, and `open` to show an image in the first view. */
export const shared = Object.assign(new EventTarget(), { status: null, setAside: [] });
export const fire = (name, detail) => shared.dispatchEvent(new CustomEvent(name, { detail }));

/** A reload keeps both. */
export const tab = (sessionStorage.tab ??= String(Math.random()));
const steps = JSON.parse(sessionStorage.steps ?? "[]");
const MAX_STORED = 500_000; // Characters: a tenth of what a browser lets a tab store.

export const OFFLINE = "The server does not answer. All that shows as done is on disk.";

export async function request(route, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : {};
  const response = await fetch(`review/${route}`, options).catch(() => {
    throw new Error(OFFLINE);
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server failed (${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status });
}

let asked = 0;
let answered = 0;

/** A request that gives the status. A slow reply never replaces a later one. */
export async function withStatus(route, body) {
  const mine = ++asked;
  const status = await request(route, body);
  if (mine < answered && !body) return;
  answered = body ? ++asked : mine;
  shared.status = status;
  fire("status");
}

/** Resolves once the labels are on disk. `step` is what undoing them puts back on the screen. */
export async function record(answers, step) {
  await withStatus("labels", answers);
  steps.push({ ...step, answers });
  keepSteps();
}

export async function undo() {
  const step = steps.at(-1);
  if (!step) return;
  const reversed = step.answers.map((one) => ({ ...one, label: one.was, was: one.label }));
  try {
    await withStatus("labels", reversed);
  } catch (error) {
    if (error.status < 500) steps.pop(); // It was refused, and would be again.
    throw error;
  }
  steps.pop();
  keepSteps();
  fire("open", step);
}

function keepSteps() {
  while (JSON.stringify(steps).length > MAX_STORED) steps.shift();
  sessionStorage.steps = JSON.stringify(steps);
}

export function answerFor(card, label) {
  const { id, chosen_by } = card;
  return { image: id, label, was: card.label, model_said: card.choices[0].label, chosen_by };
}

let isBusy = false;

/** One action at a time: a key that came too early would label an image that nobody has seen. */
export async function act(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    await action();
  } catch (error) {
    notify(error.message, true);
  } finally {
    isBusy = false;
  }
}

let noticeTimer;

export function notify(text, isWarning = false) {
  Object.assign($("notice"), { textContent: text, hidden: false });
  $("notice").classList.toggle("warning", isWarning);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").hidden = true), 8000);
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const open = (id) => act(async () => fire("open", { card: await request(`images/${id}`) }));

export function tile(image, caption, onclick = () => open(image.id)) {
  const title = `${caption}\n${image.name}`;
  return element(
    "button",
    { className: image.label ? "tile labelled" : "tile", title, onclick },
    element("img", { loading: "lazy", src: `review/images/${image.id}/thumbnail`, alt: image.name }),
    element("span", { className: "name" }, caption),
  );
}
