"use strict";

const SECONDS_TO_WAIT = 60;
const MOST_PHOTOS = 200; // in one drop
const CLASSES_NAMED = 12;
const CLOSE_CALL = 0.05; // the best score's lead over the threshold
const LIKELY = 0.7;
const PHOTO_NAME = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf])$/i;

let key = "";
let turn = Promise.resolve(); // photos are sent one at a time, in order
const waitingForKey = [];

const byId = (id) => document.getElementById(id);

// Names from files and classes become text nodes, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const named = (text) => make("bdi", {}, text);
const quiet = (...children) => make("p", { className: "quiet" }, ...children);
const failure = (text) => make("p", { className: "error", role: "alert" }, text);
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

// Calling the service

class KeyError extends Error {}

async function call(path, file) {
  const request = { headers: key ? { Authorization: `Bearer ${key}` } : {} };
  if (file) {
    request.method = "POST";
    request.body = new FormData();
    request.body.append("file", file);
  }
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), SECONDS_TO_WAIT * 1000);
  let response, text;
  try {
    response = await fetch(path, { ...request, signal: controller.signal });
    text = await response.text();
  } catch {
    throw new Error(
      controller.signal.aborted
        ? `The service did not answer within ${SECONDS_TO_WAIT} seconds.`
        : "The service cannot be reached. It may have stopped, or the photo may be too large.",
    );
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) {
    byId("login").hidden = false;
    byId("login-error").textContent = key ? "That key is wrong." : "";
    throw new KeyError();
  }
  // A proxy in front of the service words its errors as HTML.
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = isJson ? JSON.parse(text) : null;
  if (response.ok && answer) return answer;
  throw new Error(answer?.error?.message ?? `The service failed with status ${response.status}.`);
}

// What the model recognises

function classList(classes) {
  return classes.flatMap((label, index) => (index ? [", ", named(label)] : [named(label)]));
}

function showModel(model) {
  const { classes } = model;
  const parts = [];
  if (!classes.length) {
    parts.push(make("p", {}, "This model has no classes."));
  } else {
    const opening = `It recognises ${counted(classes.length, "class", "classes")}: `;
    const ending = classes.length > CLASSES_NAMED ? " and more." : ".";
    parts.push(make("p", {}, opening, ...classList(classes.slice(0, CLASSES_NAMED)), ending));
  }
  if (classes.length > CLASSES_NAMED) {
    const all = make("p", {}, ...classList(classes));
    parts.push(make("details", {}, make("summary", {}, "All classes"), all));
  }
  const hasGallery = model.gallery_images !== null;
  const gallery = hasGallery ? ` It searches ${counted(model.gallery_images, "photo", "photos")}.` : "";
  parts.push(quiet("The model is ", named(model.name), `.${gallery}`));
  byId("about").replaceChildren(...parts);
  showCommand(classes.length || !hasGallery ? "predict" : "search");
}

function showCommand(route) {
  const needsKey = key || !byId("login").hidden;
  const header = needsKey ? '-H "Authorization: Bearer $KEY" ' : "";
  byId("command").textContent = `curl ${header}-F file=@photo.jpg ${new URL(route, location.href)}`;
}

// A gallery may change at any time, so each photo asks again.
async function loadModel() {
  const model = await call("model");
  byId("login").hidden = true;
  showModel(model);
  return model;
}

async function introduce() {
  try {
    await loadModel();
    for (const retry of waitingForKey.splice(0)) inTurn(retry);
  } catch (error) {
    if (!(error instanceof KeyError)) byId("about").replaceChildren(failure(error.message));
    showCommand("predict");
  }
}

// One photo's answer

// Return why the best class may be wrong, or null if nothing speaks against it.
function doubtAbout({ probability, score, known, unsure }, model) {
  if (unsure) return "The model is unsure, and leaves this photo to a person.";
  if (probability < LIKELY) return "Another class is quite possible too.";
  if (known && score - model.threshold < CLOSE_CALL) return "It only just reaches the threshold.";
  if (known === null) return "The model has no threshold, so it cannot tell if this is any of its classes.";
  return null;
}

function showPrediction(prediction, model) {
  const { label, score, known, top } = prediction;
  const doubt = doubtAbout(prediction, model);
  const needed = `It scores ${score.toFixed(2)}, and a known photo at least ${model.threshold?.toFixed(2)}.`;
  let heading;
  if (known === false) {
    heading = [make("h2", { className: "doubt" }, "Unknown: not like any class"), quiet(needed)];
  } else if (doubt) {
    heading = [make("h2", { className: "doubt" }, "Perhaps ", named(label)), quiet(doubt)];
  } else {
    heading = [make("h2", { className: "sure" }, named(label)), quiet(needed)];
  }

  const rows = top.map(({ label, probability }) => {
    const percent = `${Math.round(100 * probability)}%`;
    const row = make("tr", {}, make("td", {}, named(label)), make("td", {}, percent));
    row.style.setProperty("--score", percent);
    return row;
  });
  const titles = make("tr", {}, make("th", {}, "Class"), make("th", {}, "Probability"));
  const className = known && !doubt ? "confident" : "";
  return [...heading, make("table", { className }, make("thead", {}, titles), make("tbody", {}, ...rows))];
}

function showMatch({ path, label, similarity, thumbnail }, model) {
  const isWeak = model.threshold !== null && similarity < model.threshold;
  const caption = make(
    "figcaption",
    {},
    make("strong", {}, named(label ?? "No class")),
    make("span", {}, `Similarity ${similarity.toFixed(2)}`),
    ...(isWeak ? [make("span", { className: "doubt" }, "A weak match")] : []),
    make("span", { className: "quiet" }, named(path)),
  );
  const picture = make("img", { src: thumbnail, alt: `The gallery's photo ${path}` });
  return make("figure", { className: isWeak ? "weak" : "" }, picture, caption);
}

function showSearch({ matches }, model) {
  const figures = matches.map((match) => showMatch(match, model));
  return [make("h3", {}, "The most similar photos"), make("div", { className: "matches" }, ...figures)];
}

async function fillCard(file, answer, similar) {
  answer.replaceChildren("Looking…");
  const model = await loadModel();
  const hasGallery = model.gallery_images !== null;
  // With neither classes nor a gallery, the answer of /predict says what to do.
  const [predicted, found] = await Promise.allSettled([
    model.classes.length || !hasGallery ? call("predict", file) : null,
    hasGallery ? call("search?top=6&thumbnails=true", file) : null,
  ]);
  for (const { reason } of [predicted, found]) {
    if (reason instanceof KeyError) throw reason;
  }

  answer.replaceChildren();
  if (predicted.value) answer.append(...showPrediction(predicted.value.predictions[0], model));
  if (predicted.reason) answer.append(failure(predicted.reason.message));
  if (found.value) similar.append(...showSearch(found.value.results[0], model));
  if (found.reason && found.reason.message !== predicted.reason?.message) {
    similar.append(failure(`The search for similar photos failed: ${found.reason.message}`));
  }
}

function addCard(file) {
  const photo = make("img", { src: URL.createObjectURL(file), alt: `Your photo ${file.name}` });
  photo.onload = () => URL.revokeObjectURL(photo.src);
  photo.onerror = () => photo.remove();
  const figure = make("figure", {}, photo, make("figcaption", {}, named(file.name)));
  const answer = make("div", {}, "Waiting…");
  const similar = make("div", { className: "similar" });
  const card = make("article", { ariaBusy: "true" }, figure, answer, similar);
  byId("answers").append(card);

  async function attempt() {
    try {
      await fillCard(file, answer, similar);
    } catch (error) {
      const needsKey = error instanceof KeyError;
      if (needsKey) waitingForKey.push(attempt);
      answer.replaceChildren(failure(needsKey ? "Enter the service's API key above." : error.message));
    }
    card.ariaBusy = "false";
  }
  inTurn(attempt);
  return card;
}

function inTurn(task) {
  turn = turn.then(task);
}

// Choosing, pasting and dropping

function addNote(text) {
  const note = failure(text);
  byId("answers").append(note);
  return note;
}

function addPhotos(files) {
  const added = files.slice(0, MOST_PHOTOS).map(addCard);
  if (files.length > MOST_PHOTOS) {
    added.push(addNote(`Only the first ${MOST_PHOTOS} photos are shown. 'trunkhub predict' takes any number.`));
  }
  added[0]?.scrollIntoView({ block: "nearest" });
}

async function* photosIn(folder) {
  const reader = folder.createReader();
  const entries = [];
  for (;;) {
    const some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!some.length) break;
    entries.push(...some);
  }
  entries.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  for (const entry of entries) {
    if (entry.name.startsWith(".")) continue;
    if (entry.isDirectory) yield* photosIn(entry);
    else if (PHOTO_NAME.test(entry.name)) yield new Promise((resolve, reject) => entry.file(resolve, reject));
  }
}

async function addTransfer(transfer) {
  // The items can be read only during the event, and so before anything is awaited.
  const items = [...transfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const files = [];
  for (const { entry, file } of items) {
    if (!entry?.isDirectory) {
      files.push(file);
      continue;
    }
    const before = files.length;
    try {
      for await (const photo of photosIn(entry)) {
        if (files.push(photo) > MOST_PHOTOS) break;
      }
      if (files.length === before) addNote(`The folder ${entry.name} holds no photos.`);
    } catch {
      addNote(`The folder ${entry.name} cannot be read.`);
    }
  }
  addPhotos(files);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  // Sent as its UTF-8 bytes, because a header cannot hold other characters.
  key = String.fromCharCode(...new TextEncoder().encode(byId("key").value.trim()));
  byId("login-error").textContent = "";
  introduce();
};
byId("files").onchange = ({ target }) => {
  addPhotos([...target.files]);
  target.value = "";
};
document.onpaste = (event) => addTransfer(event.clipboardData);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.className = "dragging";
};
document.ondragleave = () => {
  document.body.className = "";
};
document.ondrop = (event) => {
  event.preventDefault();
  document.body.className = "";
  addTransfer(event.dataTransfer);
};

introduce();
