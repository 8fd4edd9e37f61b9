// From pixels to the answer of `trunkhub predict`, in Node and in a browser alike.
//
// The model comes from: trunkhub export RUN --out model.onnx --preprocess --scores --sidecar

/**
 * @param ort      The module onnxruntime-node or onnxruntime-web.
 * @param session  Its InferenceSession of model.onnx.
 * @param sidecar  The contents of model.json.
 * @param image    {rgba, width, height}: four bytes a pixel, row by row, at any size.
 */
export async function classify(ort, session, sidecar, { rgba, width, height }) {
  if (sidecar.input !== "uint8 NHWC" || !sidecar.outputs.scores) {
    throw new Error("Export the model with --preprocess --scores --sidecar.");
  }
  const pixels = new ort.Tensor("uint8", onWhite(rgba), [1, height, width, 3]);
  const outputs = await session.run({ pixels });

  const scores = outputs.scores.data;
  const best = placeOfHighest(scores);
  return {
    label: sidecar.classes[best],
    score: scores[best],
    known: sidecar.threshold === null ? null : scores[best] >= sidecar.threshold,
  };
}

// Drop the alpha channel as trunkhub does, by laying the picture on white.
function onWhite(rgba) {
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let pixel = 0; pixel < rgba.length / 4; pixel++) {
    const opacity = rgba[4 * pixel + 3] / 255;
    for (let channel = 0; channel < 3; channel++) {
      rgb[3 * pixel + channel] = Math.round(rgba[4 * pixel + channel] * opacity + 255 * (1 - opacity));
    }
  }
  return rgb;
}

function placeOfHighest(values) {
  return values.reduce((best, value, place) => (value > values[best] ? place : best), 0);
}
