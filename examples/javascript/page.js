// Runs model.onnx in the page, so that no photo leaves the browser.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";

import { classify } from "./classify.js";

const status = document.getElementById("status");
const files = document.getElementById("files");

async function decode(file) {
  // As trunkhub does: upright, on white, and with the stored values whatever the colour profile.
  // The canvas does not resize, because its filter is not the one that the model was trained with.
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.fillStyle = "white"; // a canvas keeps half-transparent colours only roughly
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return { rgba: context.getImageData(0, 0, width, height).data, width, height };
}

function inWords({ label, probability, known, unsure }) {
  if (known === false) return `unknown, nearest ${label}`;
  const guess = `${label} ${Math.round(100 * probability)}%`;
  return unsure ? `unsure, perhaps ${guess}` : guess;
}

async function show(file, session, sidecar) {
  const item = document.createElement("li");
  try {
    const answer = await classify(ort, session, sidecar, await decode(file));
    item.textContent = `${file.name}: ${inWords(answer)}`;
    item.dataset.answer = JSON.stringify(answer);
  } catch (error) {
    item.textContent = `${file.name}: ${error.message}`;
  }
  document.getElementById("answers").append(item);
}

try {
  const response = await fetch("model.json");
  if (!response.ok) throw new Error("model.json is missing; export the model into this folder.");
  const sidecar = await response.json();
  const session = await ort.InferenceSession.create("model.onnx");
  files.onchange = async () => {
    for (const file of [...files.files]) await show(file, session, sidecar);
  };
  files.disabled = false;
  status.textContent = `The model knows ${sidecar.classes.length} classes.`;
} catch (error) {
  status.textContent = `The model cannot be loaded: ${error.message}`;
}
