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
  if (sidecar.input !== "uint8 NHWC" || !sidecar.outputs.probabilities) {
    throw new Error("Export the model with --preprocess --scores --sidecar.");
  }
  const pixels = new ort.Tensor("uint8", onWhite(rgba), [1, height, width, 3]);
  const outputs = await session.run({ pixels });

  const scores = outputs.scores.data;
  const probabilities = outputs.probabilities.data;
  const { classes, threshold, decision } = sidecar;
  const best = chooseClass(probabilities, decision);
  const answer = {
    label: classes[best],
    probability: probabilities[best],
    score: scores[best],
    known: threshold === null ? null : scores.some((score) => score >= threshold),
  };
  if (decision?.sure_from) answer.unsure = probabilities[best] < decision.sure_from;
  return answer;
}

// The most probable class, among those that the rule of `trunkhub calibrate` allows.
function chooseClass(probabilities, decision) {
  let allowed = [...probabilities.keys()];
  const alarms = decision?.alarm_classes ?? [];
  if (alarms.length) {
    const alarmProbability = alarms.reduce((sum, place) => sum + probabilities[place], 0);
    const raisesAlarm = alarmProbability >= decision.alarm_from;
    allowed = allowed.filter((place) => alarms.includes(place) === raisesAlarm);
  }
  return allowed.reduce((best, place) => (probabilities[place] > probabilities[best] ? place : best));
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
