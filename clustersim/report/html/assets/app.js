// The app. Its whole state is in the address: the view, the form, and the pinned forms.
// Only the server's own escaped pages become markup; all else is set as text.
const SETTLE_MS = 200, MOST_PINS = 6, FIRST = { workload: "llama3-70b" };
const SEARCHING = ["search", "budget"];
const INVITATIONS = {
  search: "Finds the fastest layouts that fit. A part of the layout that you fill in is kept.",
  compare: "Choose other clusters, or settings to vary, and start.",
  campaign: "Plays weeks of failures and recovery. Give the days, and start.",
  budget: "Finds the best layout and its goodput on each cluster and size. Give the tokens, and start.",
};

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const form = $("#form"), controls = $$("[name]", form), PASTED = form.dataset.pasted;
// For each view: the form that was last sent, its answer or error, and how to cancel it.
const views = Object.fromEntries($$("[data-view]").map((tab) => [tab.dataset.view, { tab, root: $(`#view-${tab.dataset.view}`) }]));
let view = "run", pins = [], usual = {}, timer;

function readForm(only) {
  const shown = (control) => !only || control.parentNode.dataset.views.split(" ").includes(only);
  const value = (control) => (control.multiple ? [...control.selectedOptions].map((each) => each.value).join("\n") : control.value);
  return Object.fromEntries(controls.filter(shown).map((each) => [each.name, value(each)]).filter(([, text]) => text.trim()));
}

function writeForm(values) {
  for (const control of controls) {
    const value = String(values[control.name] ?? "");
    if (control.multiple) for (const option of control.options) option.selected = value.split("\n").includes(option.value);
    else control.value = value;
    // A choice that is not offered is kept, for the server to refuse.
    if (value && control.type === "select-one" && !control.value) control.add(new Option(value, value, false, true));
  }
  form.elements.workload.value ||= FIRST.workload;
}

function saveAddress() {
  const state = new URLSearchParams({ view, ...readForm() });
  if (view !== "run" && views[view].sent && !isStale(view)) state.set("started", "1");
  for (const pin of pins) state.append("pin", new URLSearchParams(pin.form));
  history.replaceState(null, "", `#${state}`);
}

function loadAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  view = Object.hasOwn(views, state.get("view")) ? state.get("view") : "run";
  writeForm(Object.fromEntries(state));
  pins.forEach((pin) => pin.root.remove());
  pins = [];
  for (const text of state.getAll("pin").slice(0, MOST_PINS)) addPin(Object.fromEntries(new URLSearchParams(text)));
  usual = {};
  if (view !== "run" && state.has("started") && isStale(view)) start(view);
  views.run.sent = null;
  follow();
}

/** The server's last event. Aborting the request stops its work. */
async function ask(request, signal, onProgress = () => {}) {
  const failed = (message) => ({ error: { field: "", message } });
  try {
    const body = JSON.stringify(request);
    const response = await fetch("answer", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
    if (!response.ok) return { error: { field: response.status === 413 ? "text" : "", message: await response.text() } };
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done; ) {
      const lines = part.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        if (event.progress) onProgress(event.progress);
        else if (Object.keys(event).length) return event;
      }
    }
  } catch {
    if (signal?.aborted) return {};
  }
  return failed("The server does not answer. Is clustersim serve still running?");
}

/** With progress and a way to cancel, in the view's own status line. Undefined if another took its place. */
async function askIn(own, request) {
  own.work?.abort();
  const work = (own.work = new AbortController());
  Object.assign(own, { progress: { label: "Starting" }, error: null, note: "" });
  show();
  const event = await ask(request, work.signal, (progress) => ((own.progress = progress), showStatus(own)));
  if (own.work !== work) return;
  Object.assign(own, { work: null, error: event.error, note: work.signal.aborted ? "Cancelled." : "" });
  return event;
}

async function start(name) {
  const own = views[name], sent = (own.sent = readForm(name));
  const event = await askIn(own, { view: name, form: sent });
  if (!event) return;
  if (event.answer) {
    own.answer = { ...event.answer, form: sent };
    $(".page", own.root).innerHTML = event.answer.page;
    $(".command", own.root).textContent = event.answer.command;
    if (name === "run") usual = event.answer.values;
  } else if (!event.error) own.sent = null;
  else if (name === "run" && own.answer) own.error = atItsCause(event.error, own.answer.form, sent);
  show();
  if (name !== "run" && name === view) $(event.error?.field ? "[aria-invalid=true]" : `#view-${name}`)?.scrollIntoView({ block: event.error ? "center" : "start" });
}

/** An error about a field that was left blank belongs beside the one change that brought it on. */
function atItsCause(error, before, now) {
  const changed = controls.filter(({ name }) => name !== "workload" && before[name] !== now[name]);
  if (!error.field || now[error.field] || changed.length !== 1 || !now[changed[0].name]) return error;
  const about = error.field === "set" ? "" : `${form.elements[error.field].labels[0].textContent}: `;
  return { field: changed[0].name, message: about + error.message };
}

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const isStale = (name) => !same(views[name].sent, readForm(name));

function showStatus(own) {
  const bar = $("progress", own.root), name = own.tab.dataset.view, { label, done, total } = own.progress ?? {};
  bar.hidden = $("[data-do=cancel]", own.root).hidden = !own.work;
  if (own.work && total) bar.value = done / total;
  else bar.removeAttribute("value");
  const idle = own.error ? "" : !own.answer ? INVITATIONS[name] : name !== "run" && isStale(name) ? "The form has changed since. Start again to follow it." : "";
  $("[role=status]", own.root).textContent = own.work ? `${label}…` : own.note || idle || "";
  own.tab.setAttribute("aria-busy", Boolean(own.work) && name !== "run");
  if (name !== view) return;
  const glance = own.error ? "See the message above" : $(".verdict strong", own.root)?.textContent ?? (own.work ? `${label}…` : "");
  $("#glance").textContent = view === "run" ? glance : "";
}

function show() {
  const own = views[view], isPasted = form.elements.workload.value === PASTED;
  const error = isStale(view) ? null : own.error, blamed = controls.find((each) => each.name === error?.field);
  for (const control of controls) {
    const field = control.parentNode, message = field.nextElementSibling;
    field.hidden = !field.dataset.views.split(" ").includes(view) || (["text", "var"].includes(control.name) && !isPasted);
    control.setAttribute("aria-invalid", control === blamed);
    message.hidden = control !== blamed || field.hidden;
    message.textContent = message.hidden ? "" : error.message;
    // A blank field shows what the job has there.
    const blank = "searched" in field.dataset && SEARCHING.includes(view) ? "any" : usual[control.name] ?? "";
    if (control.options?.[0].value === "") control.options[0].textContent = blank && `(${blank})`;
    else if (field.classList.contains("number")) control.placeholder = blank;
  }
  for (const group of $$("fieldset", form)) group.hidden = !$(".field:not([hidden])", group);
  for (const [name, each] of Object.entries(views)) {
    each.tab.setAttribute("aria-current", name === view);
    each.root.hidden = name !== view;
    showStatus(each);
  }
  const general = $(".error", own.root), isBeside = blamed && !blamed.parentNode.hidden;
  general.hidden = !error;
  general.textContent = !error ? "" : isBeside ? `See the message under “${blamed.labels[0].textContent}”.` : error.message;
  $(".answer", own.root).hidden = !own.answer;
  own.root.classList.toggle("stale", !same(own.answer?.form, readForm(view)));
  if (own.answer) {
    const absent = { input: !Object.keys(own.answer.files).length, workload: !own.answer.workload, trace: !own.answer.run, open: view === "run" || !own.answer.run };
    for (const [what, isAbsent] of Object.entries(absent)) $(`[data-do=${what}]`, own.root).hidden = isAbsent;
    $("[data-do=trace]", own.root).disabled = Boolean(own.work || error); // it would take their place
    $("[data-do=pin]", own.root).disabled = pins.length >= MOST_PINS || pins.some((pin) => same(pin.form, own.answer.form));
  }
  $("#start").hidden = view === "run" && !own.note;
  $("#pins").hidden = !pins.length || view !== "run";
  saveAddress();
}

async function addPin(values, card) {
  const pin = { form: values, root: $("#pin").content.firstElementChild.cloneNode(true) };
  pins.push(pin);
  $("#pins").append(pin.root);
  $("[data-do=restore]", pin.root).onclick = () => openRun(pin.form);
  $("[data-do=unpin]", pin.root).onclick = () => {
    pins = pins.filter((each) => each !== pin);
    pin.root.remove();
    show();
  };
  $(".card", pin.root).textContent = "Simulating…";
  // One at a time, as a browser opens only a few connections and the form needs one.
  const event = card ? { answer: { card } } : await (addPin.last = Promise.resolve(addPin.last).then(() => ask({ view: "run", form: values })));
  if (event.answer) $(".card", pin.root).innerHTML = event.answer.card;
  else $(".card", pin.root).textContent = event.error.message;
}

/** The studies' own fields stay as they are. */
function openRun(values) {
  const ofRun = readForm("run"), kept = Object.entries(readForm()).filter(([name]) => !(name in ofRun));
  writeForm({ ...Object.fromEntries(kept), ...values });
  history.pushState(null, "", location.href); // so that Back returns to what was there
  view = "run";
  start("run");
}

function save(name, content) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([content])), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const ACTIONS = {
  cancel: (own) => own.work?.abort(),
  pin: ({ answer }) => addPin(answer.form, answer.card),
  open: ({ answer }) => openRun(answer.run),
  async copy(own) {
    await navigator.clipboard.writeText(own.answer.command);
    own.note = "Copied.";
  },
  input: ({ answer }) => Object.entries(answer.files).forEach(([name, text]) => save(name, text)),
  workload: ({ answer }) => save("workload.yaml", answer.workload),
  json: ({ answer }) => save(`${view}.json`, answer.json),
  async trace(own) {
    const request = view === "campaign" ? { view, form: own.answer.form } : { view: "run", form: own.answer.run };
    const event = await askIn(own, { ...request, trace: true });
    if (event?.trace) save("trace.json.gz", Uint8Array.from(atob(event.trace), (character) => character.charCodeAt(0)));
  },
};

function follow() {
  clearTimeout(timer);
  // In other views, a run only tells what the blank fields stand for.
  if ((view === "run" || !usual.gpus) && isStale("run")) start("run");
  show();
}

for (const [name, own] of Object.entries(views)) {
  own.tab.onclick = () => ((view = name), follow());
  own.root.onclick = async ({ target }) => {
    if (!target.dataset.do) return;
    await ACTIONS[target.dataset.do](own);
    show();
  };
}
form.oninput = ({ target }) => {
  if (["workload", "text"].includes(target.name)) usual = {};
  if (target.name === "others") form.elements.topology.value ||= usual.topology ?? "";
  clearTimeout(timer);
  timer = setTimeout(follow, target.matches("select") ? 0 : SETTLE_MS);
};
form.onsubmit = (event) => {
  event.preventDefault();
  clearTimeout(timer);
  start(view);
  if (view !== "run") views[view].root.scrollIntoView(); // on a phone, its progress lies below the form
};
$("#reset").onclick = () => {
  const { workload, text, var: variables } = readForm();
  writeForm({ workload, text, var: variables });
  follow();
};
addEventListener("popstate", loadAddress);
loadAddress();
