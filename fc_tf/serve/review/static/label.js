// One image at a time. The next is fetched and decoded meanwhile, so a key waits only for the disk.

import { $, act, answerFor, element, percent, record, request, shared, tab, tile } from "./shared.js";

const REASONS = { model: "Most useful", random: "Random check", grid: "Set aside", user: "Opened" };
const MAX_MATCHES = 50;

let card = null;
let upcoming = null;
let choices = [];
let highlighted = 0;
let latestRequest = 0;
let loading = 0;

export async function enter(step) {
  upcoming = null;
  $("typed").value = "";
  await advance(step?.card);
}

/** Only the next image is chosen anew. What is on the screen never moves under a finger. */
export function onUpdate() {
  if (!loading) return card ? prefetch() : act(advance);
}

export function onKey(event) {
  const isTyping = document.activeElement === $("typed");
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const shortcut = isTyping ? null : shortcuts().get(event.key);
  if (!card) return;
  if (move) highlight(highlighted + move);
  else if (event.key === "Enter") answer(choices[highlighted].label);
  else if (event.key === "Escape") clearTyped();
  else if (event.key === "ArrowRight" && !$("typed").value) answer(shared.status.skip);
  else if (isTyping) return;
  else if (shortcut) answer(shortcut);
  else if (event.key === "?") toggleHeatMap();
  else if (event.key === "/") $("typed").focus();
  else return /^\S$/u.test(event.key) && $("typed").focus(); // The letter then lands in the box.
  event.preventDefault();
}

/** From a key to a class. A digit is a rank, unless it could be taken for a class's name. */
function shortcuts() {
  const { classes } = shared.status;
  if (classes.every((name) => /^\d$/.test(name))) return new Map(classes.map((name) => [name, name]));
  if (!card || classes.some((name) => /^\d+$/.test(name))) return new Map();
  return new Map(card.choices.map(({ label }, rank) => [String(rank + 1), label]));
}

function answer(label) {
  if (loading) return;
  act(async () => {
    $("typed").value = ""; // Now, since the next name may be begun before its image shows.
    try {
      await record([answerFor(card, label)], { card });
    } catch (error) {
      if (error.status === 409) await advance(); // Another tab has labelled it.
      else clearTyped();
      throw error;
    }
    await advance();
  });
}

async function advance(wanted) {
  loading++;
  try {
    wanted ??= await nextSetAside();
    show((await loaded(wanted)) ?? upcoming ?? (await request("next", { tab }).then(loaded)));
  } finally {
    loading--;
  }
}

async function nextSetAside() {
  const id = shared.setAside.shift();
  const found = id && (await request(`images/${id}`));
  return found && (found.label ? nextSetAside() : { ...found, chosen_by: "grid" });
}

async function prefetch() {
  const mine = ++latestRequest;
  const next = await request("next", { tab, showing: card.id }).then(loaded, () => null);
  if (mine === latestRequest) upcoming = next;
}

async function loaded(card) {
  if (!card) return null;
  const picture = element("img", { id: "picture", src: `review/images/${card.id}/picture`, alt: card.name });
  await picture.decode().catch(() => (picture.alt += " can no longer be read"));
  return { card, picture };
}

function show(next) {
  [card, upcoming] = [next?.card, null];
  latestRequest++;
  $("stage").hidden = $("answer").hidden = !card;
  $("waiting").hidden = Boolean(card);
  if (!card) return;
  $("picture").replaceWith(next.picture);
  $("name").textContent = $("name").title = card.name;
  $("reason").textContent = REASONS[card.chosen_by];
  $("unfamiliar").hidden = !card.unfamiliar;
  $("nearest").replaceChildren(...card.nearest.map((one) => tile(one, one.label)));
  if ($("typed").value) listChoices();
  else clearTyped();
  prefetch();
}

function clearTyped() {
  $("typed").value = "";
  document.activeElement.blur();
  listChoices();
}

const folded = (name) => name.normalize("NFKD").toLowerCase().replace(/[\s_\p{M}]/gu, "");

/** The classes that hold the text, the closest first; then the text itself, as a new class. */
function matches(typed) {
  const text = folded(typed);
  const likely = new Map(card.choices.map((one) => [one.label, one.probability]));
  const closeness = (name) => (folded(name) === text) + folded(name).startsWith(text);
  const found = shared.status.classes
    .filter((name) => folded(name).includes(text))
    .map((label) => ({ label, probability: likely.get(label) }))
    .sort((a, b) => closeness(b.label) - closeness(a.label) || (b.probability ?? 0) - (a.probability ?? 0))
    .slice(0, MAX_MATCHES);
  const isKnown = found.some(({ label }) => label.toLowerCase() === typed.toLowerCase());
  return isKnown ? found : [...found, { label: typed, note: "New class" }];
}

function listChoices() {
  const typed = $("typed").value.trim();
  const keys = new Map(typed ? [] : [...shortcuts()].map(([key, label]) => [label, key]));
  choices = typed ? matches(typed) : [...card.choices];
  if (!typed && card.label && !choices.some(({ label }) => label === card.label)) {
    choices.push({ label: card.label });
  }
  const buttons = choices.map(({ label, probability, note }) => {
    const notes = [label === card.label && "Your label", note, probability >= 0 && percent(probability)];
    const button = element(
      "button",
      { className: "choice", title: label, onclick: () => answer(label) },
      keys.has(label) ? element("kbd", {}, keys.get(label)) : "",
      element("span", { className: "name" }, label),
      element("kbd", { className: "enter" }, "Enter"),
      element("span", { className: "note" }, notes.filter(Boolean).join(" · ")),
    );
    button.style.setProperty("--share", percent(probability ?? 0));
    return button;
  });
  $("choices").replaceChildren(...buttons);
  highlight(typed ? 0 : choices.findIndex(({ label }) => label === card.label));
}

function highlight(position) {
  const buttons = [...$("choices").children];
  highlighted = Math.max(0, Math.min(position, choices.length - 1));
  buttons.forEach((button, at) => (button.ariaCurrent = at === highlighted));
  if (highlighted) buttons[highlighted].scrollIntoView({ block: "nearest" });
  else $("choices").scrollTop = 0;
  showHeatMap();
}

function toggleHeatMap() {
  $("why").ariaPressed = $("why").ariaPressed !== "true";
  showHeatMap();
}

let heatTimer;

/** Of the highlighted class. It runs the network, so it waits until the keys pause. */
function showHeatMap() {
  const { label, note } = choices[highlighted];
  const isWanted = $("why").ariaPressed === "true" && !note && label !== shared.status.skip;
  const query = new URLSearchParams({ label, version: shared.status.version });
  const heat = element("img", { id: "heat", hidden: true, alt: `Where the evidence for ${label} lies` });
  $("heat").replaceWith(heat);
  $("why").ariaBusy = isWanted;
  clearTimeout(heatTimer);
  if (!isWanted) return;
  heat.onload = heat.onerror = (event) => {
    heat.hidden = event.type === "error";
    if (heat.isConnected) $("why").ariaBusy = false;
  };
  heatTimer = setTimeout(() => (heat.src = `review/images/${card?.id}/heat?${query}`), 150);
}

$("typed").oninput = listChoices;
$("skip").onclick = () => answer(shared.status.skip);
$("why").onclick = toggleHeatMap;
