"use strict";
const KEYED_CLASSES = 9;
const PRECISIONS = [0.8, 0.9, 0.95, 0.98, 0.99];
const byId = id => document.getElementById(id);
const number = value => value.toLocaleString("en");
const percent = share => `${Math.round(100 * share)}%`;
const precision = () => Number(byId("precision").value);
const answeredHere = [];  // Undo takes back this tab's answers before any other's.
let state, isBusy = false;

/** Return an element. Strings among the children become text, never HTML. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Return a class's name, which may wrap after an underscore or a slash. */
function className(name) {
  return make("bdi", {}, ...name.split(/(?<=[_/])/).flatMap(part => [part, make("wbr")]));
}

async function request(path, query = {}, body = undefined) {
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("The program has stopped, so that was not saved. Earlier labels are safe. Start it again to go on.");
  });
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.error || "That did not work. See the terminal.");
  return content;
}

function showError(error) {
  Object.assign(byId("error"), {hidden: !error, textContent: error?.message || ""});
}

/** Send a request that gives a new state, and show it. A key pressed meanwhile would label a text not yet seen. */
async function change(path, query, body, whenDone = () => {}) {
  if (isBusy) return;
  isBusy = true;
  try {
    state = await request(path, query, body);
    showError(null);
    whenDone();
    show();
  } catch (error) {
    showError(error);
  } finally {
    isBusy = false;
  }
}

/** Return a function that runs `refresh`, but never twice at once, so that slow answers do not pile up. */
function oneAtATime(refresh) {
  let isRunning = false, isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    while (isDue) {
      isDue = false;
      await refresh().catch(() => {});  // The next change reports a server that has gone.
    }
    isRunning = false;
  };
}

function answer(label) {
  const row = state.current;
  if (!row) return;
  change("answer", {}, {text_id: row.id, label}, () => {
    answeredHere.push(row.id);
    byId("last").replaceChildren(...(label === null ? ["Skipped the last text."] : ["Saved as ", className(label), "."]));
  });
}

function undo() {
  const id = answeredHere.at(-1) || state.latest;
  if (!id || isBusy) return;
  answeredHere.pop();
  change("undo", {}, {text_id: id}, () => byId("last").replaceChildren("The answer for this text was taken back."));
}

function rename(oldName) {
  const name = prompt(`Rename “${oldName}” to:`, oldName)?.trim();
  if (!name || name === oldName) return;
  const merges = state.classes.some(other => other.name !== oldName && other.name.toLowerCase() === name.toLowerCase());
  if (merges && !confirm(`Merge “${oldName}” into “${name}”? This cannot be undone.`)) return;
  change("classes", {}, {name, old_name: oldName, text_id: state.current?.id});
}

function keyedClasses() {
  return state.ranking.filter(name => name !== state.other).slice(0, KEYED_CLASSES);
}

function reasonFor(row) {
  if (!row) return "Every text has been labelled or skipped.";
  if (row.is_answered) return row.label === null ? "You skipped this text." : `You labelled this “${row.label}”.`;
  if (!state.classes.length) return "Add a class for this text below, and then press its number.";
  return row.reason ? `This text is shown because ${row.reason}.` : "";
}

function show() {
  const row = state.current, keyed = keyedClasses();
  document.title = byId("title").textContent = `Labelling ${state.title}`;
  byId("counts").textContent =
    `${number(state.labelled)} labelled and ${number(state.skipped)} skipped, of ${number(state.texts)} different texts`;
  byId("reason").textContent = reasonFor(row);
  Object.assign(byId("text"), {textContent: row?.text || "", scrollTop: 0});
  byId("choices").replaceChildren(...keyed.map((name, place) => make(
    "button", {type: "button", value: name, disabled: !row, ariaPressed: String(name === row?.label), onclick: () => answer(name)},
    make("kbd", {}, place + 1), className(name), make("span", {className: "note"}),
  )));
  byId("other").replaceChildren(make("kbd", {}, 0), " ", className(state.other));
  const others = state.ranking.filter(name => name !== state.other && !keyed.includes(name)).sort();
  byId("more").replaceChildren(new Option("Another class…", ""), ...others.map(name => new Option(name, name)));
  byId("more").hidden = !others.length;
  byId("other").disabled = byId("skip").disabled = !row;
  byId("undo").disabled = !state.latest;
  byId("classes").replaceChildren(...state.classes.map(({name, count}) => make(
    "div", {}, className(name), make("span", {className: "note"}, number(count)),
    make("button", {type: "button", ariaLabel: `Rename ${name}`, onclick: () => rename(name)}, "Rename"),
  )));
  if (!byId("precision").length) {
    const levels = [...new Set([...PRECISIONS, state.precision])].sort();
    byId("precision").append(...levels.map(level => new Option(`${+(100 * level).toFixed(2)}%`, level)));
    byId("precision").value = state.precision;
  }
  byId("work").hidden = false;
  if (state.is_finishing) finish();
  showSlowParts();
  showFound();
}

async function showEvidence() {
  const id = state.current?.id, evidence = id && await request("evidence", {text_id: id});
  if (!id || id !== state.current?.id) return;
  byId("text").replaceChildren(...evidence.parts.map(([part, strength]) =>
    strength > 0.2 ? make("mark", {style: `--strength: ${strength}`}, part) : part));
  const words = new Map(evidence.words);
  for (const button of byId("choices").children) button.lastChild.textContent = (words.get(button.value) || []).join(", ");
}

async function showEstimate() {
  const estimate = await request("estimate", {precision: precision()});
  byId("accuracy").textContent = estimate?.rows ? accuracyText(estimate) : "Its accuracy shows after a few labels.";
  byId("coverage").textContent = estimate ? coverageText(estimate) : "";
}

function accuracyText({rows, accuracy, accuracy_interval: [low, high]}) {
  return `Its accuracy is ${percent(low)} to ${percent(high)}. That is the 95% interval around ${percent(accuracy)}, ` +
    `from ${number(rows)} ${rows === 1 ? "text" : "texts"} drawn at random.`;
}

function coverageText({coverage, labels_needed: needed}) {
  if (needed === 0) return `It can answer ${percent(coverage)} of the texts that well, with 90% confidence.`;
  if (needed === null) return "It cannot promise that for any text yet. Even its surest answers are wrong too often, so keep labelling.";
  return `It cannot promise that for any text yet. That needs about ${number(needed)} more labels.`;
}

const showSlowParts = oneAtATime(() => showEvidence().then(showEstimate));

const showFound = oneAtATime(async () => {
  const query = byId("search").value.trim(), rows = await request("search", {query});
  const titles = query ? ["No text has those words.", "Click a text to label it."] : ["", "Your latest answers. Click one to change it."];
  byId("found-title").textContent = titles[Number(rows.length > 0)];
  byId("found").replaceChildren(...rows.map(row => make(
    "button", {type: "button", onclick: () => change("state", {text_id: row.id}, undefined, () => scrollTo(0, 0))},
    make("bdi", {}, row.text), make("span", {className: "note"}, row.is_answered ? row.label ?? "Skipped" : ""),
  )));
});

async function finish() {
  const progress = make("p", {className: "note"}), panel = byId("finishing");
  panel.replaceChildren(make("h2", {}, "Training the classifier"), make("p", {}, "This takes a minute or two, and about ten the first time."), progress);
  [panel.hidden, byId("work").hidden] = [false, true];
  const timer = setInterval(() => request("progress").then(text => progress.textContent = text, () => {}), 1000);
  try {
    showSummary(await request("finish", {}, {precision: precision()}));
  } catch (error) {
    [panel.hidden, byId("work").hidden] = [true, false];
    showError(error);
  } finally {
    clearInterval(timer);
  }
}

function showSummary(summary) {
  const wanted = byId("precision").selectedOptions[0].text;
  const sentences = [
    `You labelled ${number(summary.by_person)} of the ${number(summary.rows)} rows, and the model ${number(summary.by_model)}.`,
    summary.guaranteed
      ? `${number(summary.guaranteed)} of its labels are marked as guaranteed: with 90% confidence, at least ${wanted} of those are right.`
      : `None of its labels is guaranteed at ${wanted}. That needs more labels.`,
    summary.scores.rows ? accuracyText(summary.scores) : "",
    `The labelled file is ${summary.output_file}, and the classifier is in ${summary.classifier}.`,
    "To label more, run the same command again.",
  ];
  byId("finishing").replaceChildren(make("h2", {}, "Finished"), ...sentences.map(sentence => make("p", {}, sentence)));
}

byId("other").onclick = () => answer(state.other);
byId("skip").onclick = () => answer(null);
byId("undo").onclick = undo;
byId("more").onchange = event => {
  if (event.target.value) answer(event.target.value);
  event.target.blur();
};
byId("precision").onchange = event => {
  event.target.blur();
  showSlowParts();
};
byId("search").oninput = showFound;
byId("finish").onclick = () =>
  confirm("Train the classifier and label the rest? This replaces the results of any earlier finish.") && finish();
byId("add").onsubmit = event => {
  event.preventDefault();
  change("classes", {}, {name: byId("new-class").value, text_id: state.current?.id}, () => {
    byId("add").reset();
    document.activeElement.blur();
  });
};
document.onkeydown = event => {
  if (event.key === "Escape") document.activeElement.blur();
  const isTyping = event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || event.repeat || byId("work").hidden) return;
  const actions = {
    ...Object.fromEntries(keyedClasses().map((name, place) => [place + 1, () => answer(name)])),
    0: () => answer(state.other),
    s: () => answer(null),
    u: undo,
    n: () => byId("new-class").focus(),
    "/": () => byId("search").focus(),
  };
  const action = actions[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
};
change("state", {});
