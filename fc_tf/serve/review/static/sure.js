// A screen of the surest answers, class by class, so that a wrong one stands out.

import { $, act, answerFor, element, percent, record, request, shared, tile } from "./shared.js";

const MAX_TILES = 100;

let cards = [];
let crossed = new Set();

export async function enter(step) {
  cards = step?.cards ?? (await request("sure", { count: MAX_TILES, set_aside: shared.setAside }));
  crossed = new Set(step?.crossed ?? cards.filter((card) => card.unfamiliar).map(({ id }) => id));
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
  keepWhatFits();
  count();
  const pictures = [...$("groups").querySelectorAll("img")];
  for (const picture of pictures) picture.loading = "eager"; // Else a hidden one never comes.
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

/** Nothing below the edge of the screen may be accepted. */
function keepWhatFits() {
  scrollTo(0, 0);
  const tiles = [...$("groups").querySelectorAll(".tile")];
  const edge = Math.min($("sure-view").getBoundingClientRect().bottom, innerHeight);
  while (tiles.length > 1 && $("groups").getBoundingClientRect().bottom > edge) {
    const last = tiles.pop();
    (last.previousSibling ? last : last.closest("section")).remove();
    crossed.delete(cards.pop().id);
  }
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
