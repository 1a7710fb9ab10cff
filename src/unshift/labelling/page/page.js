// The server holds the state, and the page shows only what it has saved. Names are set as text, never as markup.

const NONE = "(none)", COLUMNS = 4;
const $ = (id) => document.getElementById(id);
const unreadable = new Set();
let state, current = 0, highlighted = 0, queue = Promise.resolve(), failures = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Keys may come faster than answers are saved. After a failure, the waiting ones would land on the wrong images.
function inTurn(action) {
  const seen = failures;
  queue = queue.then(async () => {
    if (seen !== failures) return;
    try {
      await action();
    } catch (error) {
      failures++;
      $("error").textContent = error.message;
    }
    if (state) show();
  });
}

async function send(action, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(action, { method: "POST", headers, body: JSON.stringify({ tab: state?.tab, ...body }) })
    .catch(() => {
      throw new Error("The command has stopped, so that was not saved. Run it again, and open its new link.");
    });
  if (!response.ok) throw new Error(await response.text());
  state = await response.json();
  $("error").textContent = "";
}

const isOpen = (card) => card.label === null && !unreadable.has(card.index);
const shown = (label) => (label === NONE ? "None of these" : label || "Can't tell");

function selectOpen(from) {
  const places = state.cards.map((_, step) => (from + step) % state.cards.length);
  current = places.find((place) => isOpen(state.cards[place])) ?? Math.max(0, Math.min(current, places.length - 1));
}

async function answer(label) {
  if (!state.cards.length) return;
  await send("answer", { index: state.cards[current].index, label });
  selectOpen(current);
}

async function next() {
  await send("next");
  selectOpen((current = 0));
}

async function confirm() {
  const card = state.cards[current];
  if (!state.cards.some(isOpen)) await next();
  else if (!isOpen(card)) selectOpen(current);
  else if (card.suggestion !== null) await answer(card.suggestion);
}

async function undo() {
  await send("undo");
  current = state.cards.findIndex((card) => card.index === state.undone);
}

async function finish() {
  await send("finish");
  $("work").hidden = $("finish").hidden = true;
  $("done").hidden = false;
  $("last").textContent = state.command ? "Run this next. You can close the tab." : "There are none yet.";
  $("command").textContent = state.command;
}

function move(step) {
  if (state.cards[current + step]) current += step;
}

function enlarge() {
  $("large").hidden = !$("large").hidden || !state.cards.length;
}

function keyOf(place) {
  const { name } = state.classes[place], digits = state.classes.slice(0, 10).every((each) => /^\d$/.test(each.name));
  return place >= 10 ? null : digits ? name : String((place + 1) % 10);
}

// Rebuilding a list would load its pictures again.
function fill(parent, identity, children) {
  if (parent.dataset.identity === JSON.stringify(identity)) return;
  parent.dataset.identity = JSON.stringify(identity);
  parent.replaceChildren(...children());
}

function newCard({ index, file }, place) {
  const picture = element("img", { src: `image/${index}`, alt: file, title: file });
  picture.onload = () => unreadable.delete(index);
  picture.onerror = () => inTurn(() => {
    picture.replaceWith(element("p", { className: "missing" }, `${file} can no longer be read, and is passed over.`));
    unreadable.add(index);
    selectOpen(current);
  });
  picture.onclick = () => inTurn(() => (current = place));
  picture.ondblclick = () => inTurn(enlarge);
  const onclick = () => inTurn(async () => {
    const card = state.cards[(current = place)];
    if (isOpen(card) && card.suggestion !== null) await answer(card.suggestion);
  });
  return element("figure", { className: "card" }, picture, element("button", { onclick, tabIndex: -1 }));
}

function choose(name) {
  $("search").value = "";
  $("search").blur();
  inTurn(() => answer(name));
}

function showClasses() {
  const typed = $("search").value.trim(), lower = typed.toLowerCase();
  const rank = (name) => (name === typed ? 0 : name.toLowerCase() === lower ? 1 : name.toLowerCase().startsWith(lower) ? 2 : 3);
  fill($("classes"), [typed, state.classes], () => {
    const found = state.classes.map((each, place) => ({ ...each, key: keyOf(place) }))
      .filter(({ name }) => name.toLowerCase().includes(lower))
      .sort((one, other) => rank(one.name) - rank(other.name));
    if (typed && !found.some(({ name }) => rank(name) < 2)) found.push({ name: typed, examples: [], added: true });
    return found.map(({ name, key, examples, added }) => element(
      "button",
      { className: "class", title: name, tabIndex: -1, onclick: () => choose(name) },
      element("span", { className: "name" }, key && !typed ? element("kbd", {}, key) : "", added ? `New class: ${name}` : name),
      ...examples.map((index) => element("img", { loading: "lazy", src: `example/${index}`, alt: "" })),
    ));
  });
  const card = state.cards[current], searching = document.activeElement === $("search");
  [...$("classes").children].forEach((button, place) => {
    const first = searching ? place === highlighted : button.title === (card?.label ?? card?.suggestion);
    if (button.classList.toggle("first", first) && !$("classes").matches(":hover")) button.scrollIntoView({ block: "nearest" });
  });
}

function hint() {
  if (!state.cards.length) return "There are no more images to ask about. Finish, to see what to run next.";
  if (state.settled) return "More labels will add little: the last round hardly changed any guess. You can finish.";
  return "Enter confirms the suggestion, and a class's key corrects it. Arrows move.";
}

function caption({ label, suggestion }) {
  if (label !== null) return `✓ ${shown(label)}`;
  return suggestion === null ? "Random: choose a class" : `${shown(suggestion)}?`;
}

function show() {
  $("folder").textContent = state.folder;
  $("count").textContent = `${state.labels} label${state.labels === 1 ? "" : "s"} in ${state.table}`
    + (state.gone ? `, and ${state.gone} kept for files that are gone` : "");
  $("accuracy").textContent = state.accuracy;
  $("hint").textContent = hint();
  $("hint").classList.toggle("settled", state.settled);
  $("next").disabled = state.cards.some(isOpen) || !state.cards.length;
  fill($("cards"), state.cards.map((card) => card.index), () => state.cards.map(newCard));
  state.cards.forEach((card, place) => {
    const { classList, lastChild } = $("cards").children[place];
    classList.toggle("current", place === current);
    classList.toggle("answered", card.label !== null);
    classList.toggle("random", card.suggestion === null);
    lastChild.textContent = lastChild.title = caption(card);
  });
  const card = state.cards[current], [picture, text] = $("large").children;
  if (!card) $("large").hidden = true;
  if (!$("large").hidden) {
    if (!picture.src.endsWith(`/large/${card.index}`)) picture.src = `large/${card.index}`;
    text.textContent = `${card.file}: ${caption(card)}`;
  }
  showClasses();
}

const ACTIONS = {
  "Enter": confirm, " ": enlarge, "n": () => answer(NONE), "c": () => answer(""), "u": undo, "f": finish,
  "ArrowLeft": () => move(-1), "ArrowRight": () => move(1), "ArrowUp": () => move(-COLUMNS), "ArrowDown": () => move(COLUMNS),
  "Escape": () => ($("large").hidden = true),
};
const BUTTONS = { none: ACTIONS.n, unsure: ACTIONS.c, undo, enlarge, next, finish, large: enlarge };
for (const [id, action] of Object.entries(BUTTONS)) {
  $(id).onclick = () => {
    $(id).blur();  // or Enter would press it again
    inTurn(action);
  };
}

$("search").oninput = $("search").onfocus = () => {
  highlighted = 0;
  if (state) showClasses();
};

function searchKey({ key }) {
  const buttons = $("classes").children, step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (step && buttons[highlighted + step]) highlighted += step;
  if (key === "Enter") buttons[highlighted]?.click();
  if (key === "Escape") Object.assign($("search"), { value: "" }).blur();
  showClasses();
}

document.onkeydown = (event) => {
  if (!state || $("work").hidden || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === $("search")) return searchKey(event);
  if (event.target.tabIndex === 0 && ["Enter", " "].includes(event.key)) return;
  const named = state.classes.find((_, place) => keyOf(place) === event.key);
  const action = named ? () => answer(named.name) : ACTIONS[event.key] ?? ACTIONS[event.key.toLowerCase()];
  if (!action && event.key !== "/") return;
  event.preventDefault();
  if (!action) $("search").focus();
  else if (!event.repeat || event.key.startsWith("Arrow")) inTurn(action);
};

inTurn(async () => {
  await send("open");
  selectOpen(0);
});
