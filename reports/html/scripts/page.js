// Fills each section for each device, and again when the address or the window changes.

// A section takes a device's view and returns its content. `needs` is the list that must not be empty.
// It is about the device's layers, unless it says otherwise, and is left out for a device that has none.
const SECTIONS = {
  models: { show: modelsSection, needs: "models", about: "models" },
  summary: { show: summarySection, needs: "layers" },
  layers: { show: layersSection, needs: "layers", acrossDevices: devicesSideBySide },
  methods: { show: methodsSection, needs: "layers" },
  ask: { show: askSection, after: showBriefAnswers },
  rule: { show: ruleSection, needs: "won" },
  roofline: { show: rooflineSection, needs: "won" },
  error: { show: errorSection, needs: "won" },
  search: { show: searchSection, needs: "layers" },
  failures: { show: failuresSection, needs: "layers" },
};
const FILTER = document.getElementById("filter");
const shownFor = new Map(); // by section, the part of the state that it was last filled for

const searchText = (one, networks) =>
  [one.name, ...one.names, one.shape, one.winner ?? "", ...networks, ...one.flags.map((name) => `is:${name}`)].map(searchable).join(" ");

for (const device of DATA.devices) {
  for (const layer of device.layers) {
    layer.sizes = sizesOf(Object.fromEntries(DATA.columns.map((name, at) => [name, layer.columns[at]])));
    layer.kind = kindOf(layer.sizes);
    if (unfinished(layer)) layer.flags.push("unfinished");
    const networks = layer.uses.map(([at]) => device.networks[at].name);
    layer.searchText = searchText(layer, networks);
  }
  for (const model of device.models) for (const step of model.steps) step.searchText = searchText(step, [model.name]);
}
const ALL_LAYERS = DATA.devices.flatMap((device) => device.layers);
const stepsOf = (owners) => owners.flatMap((owner) => owner.models).flatMap((model) => model.steps);
const ALL_STEPS = stepsOf(DATA.devices);
const FIRST_QUESTION = ALL_LAYERS.length > 0 && fieldsOf(largestFirst(ALL_LAYERS, (layer) => layer.us ?? 0)[0].sizes);

function panel(view, { show, needs }) {
  const nothing = needs === "models" ? "No step matches the filter." : view.layers.length ? "No layer has a winner." : "No layer matches the filter.";
  return make("div.panel", DATA.devices.length > 1 && make("h3", view.device.label), needs && !view[needs].length ? note(nothing) : show(view));
}

function showControls(views) {
  // Setting a value that is there already would move the caret.
  const set = (field, value) => field.value !== value && (field.value = value);
  for (const key of FILTERS) set(FILTER.elements[key], state.get(key) ?? "");
  const asked = FIELDS.some((field) => state.has(field.name));
  for (const field of FIELDS) set(field, asked ? state.get(field.name) ?? "" : FIRST_QUESTION[field.name]);
  const count = (layers) => unique(layers.map((layer) => layer.shape)).length;
  const filtered = FILTERS.some((key) => state.has(key));
  const tally = (shown, all, noun) => all > 0 && (filtered ? `${whole(shown)} of ` : "") + counted(all, noun);
  FILTER.querySelector("output").value = [
    tally(stepsOf(views).length, ALL_STEPS.length, "step"),
    tally(count(views.flatMap((view) => view.layers)), count(ALL_LAYERS), "layer"),
  ].filter(Boolean).join(", ");
  FILTER.querySelector("button").hidden = !filtered;
  document.documentElement.style.setProperty("--bar-height", `${document.getElementById("bar").offsetHeight}px`);
}

function render() {
  state = new URLSearchParams(location.hash.slice(1));
  // An address can outlive its report, and name a device or a network that the new one lacks.
  for (const [key, values] of Object.entries(CHOICES)) if (!values.includes(state.get(key))) state.delete(key);
  const views = chosenDevices().map(viewOf);
  showControls(views);
  for (const [id, section] of Object.entries(SECTIONS)) {
    if (!document.getElementById(id)) continue;
    const own = [...state].filter(([key]) => FILTERS.includes(key) || key.startsWith(`${id}.`));
    const wanted = JSON.stringify([own.sort(), document.body.clientWidth, pageColour("ink")]);
    if (shownFor.get(id) === wanted) continue;
    shownFor.set(id, wanted);
    const panels = document.querySelector(`#${id} .panels`);
    for (const area of panels.querySelectorAll(".canvas:not(:empty)")) Plotly.purge(area);
    const concerned = views.filter((view) => view.device[section.about ?? "layers"].length);
    for (const one of document.querySelectorAll(`#${id}, [data-section=${id}]`)) one.hidden = !concerned.length;
    const across = concerned.length > 1 && section.acrossDevices?.(concerned);
    panels.replaceChildren(...[across, ...concerned.map((view) => panel(view, section))].filter(Boolean));
    fitTables(panels);
    section.after?.(panels);
  }
  watchPlots();
}

const CHOICES = {
  device: DATA.devices.map((device) => device.label),
  network: DATA.devices.flatMap((device) => [...device.models, ...device.networks].map((network) => network.name)),
  kind: [...ALL_STEPS, ...ALL_LAYERS].map((layer) => layer.kind),
  winner: [...ALL_STEPS, ...ALL_LAYERS].flatMap((layer) => layer.winner ?? []),
};
for (const [key, values] of Object.entries(CHOICES)) {
  FILTER.elements[key].append(...unique(values).map((value) => new Option(value, value)));
  FILTER.elements[key].hidden = unique(values).length < 2;
}

FILTER.oninput = (event) => change({ [event.target.name]: event.target.value });
FILTER.querySelector("button").onclick = () => change({ ...noFilter(), device: "" });
if (FIELDS.length) FIELDS[0].form.oninput = () => change(Object.fromEntries(FIELDS.map((field) => [field.name, field.value])));
addEventListener("submit", (event) => event.preventDefault());

const NAVIGATION = [...document.querySelectorAll("nav a")];
for (const anchor of NAVIGATION) anchor.onclick = (event) => follow(event, anchor.dataset.section);
addEventListener("scroll", () => {
  const current = sectionInView()?.id;
  for (const anchor of NAVIGATION) anchor.classList.toggle("current", anchor.dataset.section === current);
});

addEventListener("popstate", render);
addEventListener("resize", () => keepingPlace(render));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
render();
// After Back or a reload, the browser itself returns to the exact place.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") goToPlace();
