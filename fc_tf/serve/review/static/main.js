// Switches between the views, passes keys to the one on show, and keeps the status fresh.

import * as browse from "./browse.js";
import * as label from "./label.js";
import { showProgress } from "./progress.js";
import { $, OFFLINE, act, counted, notify, request, shared, undo, withStatus } from "./shared.js";
import * as sure from "./sure.js";

const VIEWS = { label, sure, browse };
const POLL_MS = { busy: 100, idle: 1500 };

let view = null;
let seenVersion = null;
let pollTimer;

function switchTo(name, step) {
  view = VIEWS[name];
  history.replaceState(null, "", `#${name}`);
  for (const one in VIEWS) $(`${one}-view`).hidden = one !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}`;
  document.activeElement.blur();
  return view.enter(step).catch((error) => notify(error.message, true));
}

function followAddress() {
  const name = location.hash.slice(1);
  return switchTo(Object.hasOwn(VIEWS, name) ? name : "label");
}

async function poll() {
  try {
    await withStatus("status");
    if ($("notice").textContent === OFFLINE) $("notice").hidden = true;
    if (!view) await followAddress();
  } catch (error) {
    notify(error.message, true);
    pollIn(POLL_MS.idle);
  }
}

function pollIn(delay) {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(poll, delay);
}

async function save() {
  Object.assign($("save"), { disabled: true, textContent: "Saving…" });
  try {
    const saved = await request("save", {});
    const sentences = [
      `Saved the model in ${saved.out}, with ${counted(saved.labels, "label")}.`,
      saved.is_partial && "Not all images have been read yet, so save again when they are.",
      saved.lost_threshold && "It no longer says which answers are accepted: run check on it.",
    ];
    notify(sentences.filter(Boolean).join(" "));
  } catch (error) {
    notify(error.message, true);
  }
  Object.assign($("save"), { disabled: false, textContent: "Save model" });
}

shared.addEventListener("status", () => {
  const { status } = shared;
  showProgress(status);
  if (status.problem) notify(status.problem, true);
  if (status.version !== seenVersion || !$("waiting").hidden) view?.onUpdate();
  seenVersion = status.version;
  pollIn(status.is_learning ? POLL_MS.busy : POLL_MS.idle);
});
shared.addEventListener("open", ({ detail }) => switchTo(detail.cards ? "sure" : "label", detail));
addEventListener("hashchange", followAddress);

addEventListener("keydown", (event) => {
  const isEditing = event.target.matches("input") && event.target.value;
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  const isOnButton = event.key === "Enter" && event.target.matches("button:not([role]), a");
  const isUndo = isChord ? event.key === "z" && !event.altKey : event.key === "ArrowLeft";
  const isHeldDown = event.repeat && !isEditing && !/^Arrow(Up|Down)$/.test(event.key);
  if (!view || isOnButton || isHeldDown || event.isComposing) return;
  if (isUndo && !isEditing) {
    event.preventDefault();
    act(undo);
  } else if (!isChord) view.onKey(event);
});

// After a click, Enter must accept the answer, and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button, a")?.blur());
$("undo").onclick = $("undo-grid").onclick = () => act(undo);
$("save").onclick = save;
poll();
