// Any image, by its file name or its class.

import { $, request, tile } from "./shared.js";

let shown = "";

export async function enter() {
  const text = $("search").value;
  const found = await request(`images?${new URLSearchParams({ text })}`);
  if (text !== $("search").value || shown === JSON.stringify(found)) return;
  shown = JSON.stringify(found);
  $("found").replaceChildren(...found.map((one) => tile(one, one.label || `${one.predicted}?`)));
}

export const onUpdate = enter;

export function onKey(event) {
  if (/^\S$/u.test(event.key)) $("search").focus();
}

$("search").oninput = enter;
