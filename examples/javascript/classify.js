// From RGB pixels to the answer of `trunkhub predict`, in Node and in a browser alike.
//
// The model comes from: trunkhub export RUN --out model.onnx --preprocess --scores --sidecar

/**
 * @param ort      The module onnxruntime-node or onnxruntime-web.
 * @param session  Its InferenceSession of model.onnx.
 * @param sidecar  The contents of model.json.
 * @param image    {rgb, width, height}: three bytes a pixel, row by row, at any size.
 */
export async function classify(ort, session, sidecar, { rgb, width, height }) {
  if (sidecar.input !== "uint8 NHWC" || !sidecar.outputs.scores) {
    throw new Error("Export the model with --preprocess --scores --sidecar.");
  }
  const pixels = new ort.Tensor("uint8", rgb, [1, height, width, 3]);
  const outputs = await session.run({ pixels });

  const scores = outputs.scores.data;
  const best = placeOfHighest(scores);
  return {
    label: sidecar.classes[best],
    score: scores[best],
    known: sidecar.threshold === null ? null : scores[best] >= sidecar.threshold,
  };
}

function placeOfHighest(values) {
  return values.reduce((best, value, place) => (value > values[best] ? place : best), 0);
}
