// A screen of the surest answers, class by class, so that a wrong one stands out.

import { $, act, answerFor, element, percent, record, request, shared, tile } from "./shared.js";

const MAX_TILES = 60;
const TILE_WIDTH = 140;
const TILE_HEIGHT = 190;

let cards = [];
const crossed = new Set();

export async function enter(step) {
  cards = step?.cards ?? (await request("sure", { count: capacity(), set_aside: shared.setAside }));
  crossed.clear();
  for (const { id } of cards.filter((card) => card.unfamiliar)) crossed.add(id);
  if (step?.crossed) step.crossed.forEach((id) => crossed.add(id));
  shared.setAside = shared.setAside.filter((id) => !cards.some((card) => card.id === id));

  const groups = [...Map.groupBy(cards, (card) => card.choices[0].label)].map(([label, own]) =>
    element(
      "section",
      {},
      element("h3", { className: "name", title: label }, label),
      element("div", { className: "tiles" }, ...own.map(checkbox)),
    ),
  );
  $("groups").replaceChildren(...groups);
  $("sure-view").scrollTop = 0;
  count();
  const pictures = [...$("groups").querySelectorAll("img")];
  await Promise.allSettled(pictures.map((picture) => picture.decode())); // None is accepted unseen.
}

export function onUpdate() {
  if (!cards.length) act(enter);
}

export function onKey(event) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  act(accept);
}

function capacity() {
  const { clientWidth, clientHeight } = $("sure-view");
  const rows = Math.floor(Math.min(clientHeight, innerHeight) / TILE_HEIGHT);
  return Math.min(MAX_TILES, Math.max(9, rows * Math.floor((clientWidth - 50) / TILE_WIDTH)));
}

function checkbox(card) {
  const caption = percent(card.choices[0].probability) + (card.unfamiliar ? ", unfamiliar" : "");
  const made = tile(card, caption, () => {
    if (!crossed.delete(card.id)) crossed.add(card.id);
    made.ariaChecked = !crossed.has(card.id);
    count();
  });
  return Object.assign(made, { role: "checkbox", ariaChecked: !crossed.has(card.id) });
}

function count() {
  $("ticked").textContent = cards.length - crossed.size;
  $("accept").disabled = !cards.length;
}

async function accept() {
  const ticked = cards.filter(({ id }) => !crossed.has(id));
  const answers = ticked.map((card) => answerFor(card, card.choices[0].label));
  try {
    if (answers.length) await record(answers, { cards, crossed: [...crossed] });
  } catch (error) {
    if (error.status === 409) await enter(); // Another tab has labelled one of them.
    throw error;
  }
  shared.setAside.push(...crossed);
  await enter();
}

$("accept").onclick = () => act(accept);
