// The panel that says how far the labelling has come.

import { $, counted, percent, tile } from "./shared.js";

let shownRecent = "";

export function showProgress(status) {
  const { labelled, skipped, images, unread } = status;
  $("folder").textContent = status.folder;
  $("count").textContent = labelled.toLocaleString("en");
  $("total").textContent = [
    `of ${counted(images, "image")}`,
    skipped && `${skipped} skipped`,
    unread && `reading ${unread.toLocaleString("en")} more`,
  ].filter(Boolean).join(", ");
  $("learning").textContent = status.is_learning ? "Learning…" : "The model is up to date.";
  $("learning").ariaBusy = status.is_learning;
  $("stored").textContent = `Labels go to ${status.sheet}.`;
  $("waiting").textContent = waitingText(status);
  showAccuracy(status.accuracy);
  showTrend(status.trend);
  showRecent(status.recent);
}

function waitingText({ images, unread, is_learning, problem }) {
  if (problem) return problem;
  if (unread) return "Reading the images…";
  if (is_learning) return "Learning…";
  return images ? "Every image is done. Save the model." : "None of the files could be read as an image.";
}

function showAccuracy(accuracy) {
  const { estimate = 0, low = 0, high = 0, right, checks, skipped } = accuracy ?? {};
  $("accuracy").textContent = accuracy ? percent(estimate) : "–";
  $("interval").textContent = accuracy ? `95% interval: ${Math.round(100 * low)}–${percent(high)}` : "";
  $("basis").textContent = accuracy
    ? `Right on ${right} of the last ${counted(checks, "random check")}.` +
      (skipped ? ` The interval allows for ${skipped} skipped.` : "")
    : "Every third image is a random check, which measures it.";
  Object.assign($("range").style, { left: percent(low), width: percent(high - low) });
  $("point").style.left = percent(estimate);
  $("point").hidden = !accuracy;
}

function showTrend(trend) {
  $("trend").classList.toggle("stopped", Boolean(trend?.has_stopped));
  if (!trend) return ($("trend").textContent = "It is too early to say whether more labels help.");
  const verdict = trend.has_stopped ? "More labels have stopped helping" : "More labels may still help";
  const changed = `the last ${trend.labels} changed ${(100 * trend.changed).toFixed(1)}% of the answers`;
  const gained = `${trend.gained < 0 ? "lost" : "gained"} ${Math.abs(trend.gained)}`;
  $("trend").textContent = `${verdict}: ${changed}, and ${gained} of ${counted(trend.checks, "check")}.`;
}

function showRecent(recent) {
  if (shownRecent === JSON.stringify(recent)) return;
  shownRecent = JSON.stringify(recent);
  const tiles = recent.map((one) => tile(one, one.label));
  tiles.forEach((made, at) => made.classList.toggle("corrected", recent[at].is_corrected));
  $("recent").replaceChildren(...tiles);
}
