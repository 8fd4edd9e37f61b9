// Prints one line of JSON for each photo: node predict.js model.onnx PHOTO...

import { readFile } from "node:fs/promises";

import ort from "onnxruntime-node";
import sharp from "sharp";

import { classify } from "./classify.js";

async function decode(path) {
  // As trunkhub does: upright, and with the stored values whatever the colour profile.
  const { data, info } = await sharp(path, { ignoreIcc: true })
    .rotate()
    .toColourspace("srgb")
    .ensureAlpha()
    .raw()
    .toBuffer({ resolveWithObject: true });
  return { rgba: data, width: info.width, height: info.height };
}

const [model, ...photos] = process.argv.slice(2);
if (!model?.endsWith(".onnx") || !photos.length) {
  console.error("Usage: node predict.js model.onnx PHOTO...");
  process.exit(2);
}
const sidecar = JSON.parse(await readFile(model.replace(/\.onnx$/, ".json"), "utf8"));
const session = await ort.InferenceSession.create(model);
for (const path of photos) {
  const answer = await classify(ort, session, sidecar, await decode(path));
  console.log(JSON.stringify({ path, ...answer }));
}
