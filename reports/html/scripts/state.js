// All that the reader has chosen is in the address, after the #, so that Back, reload and links keep it.
// A key is the filter's, or starts with the id of the one section that it changes, as `layers.open` does.

const FILTERS = ["q", "device", "network", "kind", "winner"];
let state = new URLSearchParams(location.hash.slice(1));

// A list gives its key several values, and an empty value removes the key.
function address(changes) {
  const next = new URLSearchParams(state);
  for (const [key, values] of Object.entries(changes)) {
    next.delete(key);
    for (const value of [values].flat()) if (value) next.append(key, value);
  }
  return `#${next}`;
}

function change(changes) {
  history.replaceState(null, "", address(changes));
  const [owner, part] = Object.keys(changes)[0].split(".");
  keepingPlace(render, part && document.getElementById(owner));
}

// A link to a section, which Back returns from.
function link(at, changes, ...content) {
  const element = make("a", { href: address({ ...changes(), at }) }, content);
  element.onclick = (event) => follow(event, at, changes);
  return element;
}

function follow(event, at, changes = () => ({})) {
  event.currentTarget.href = address({ ...changes(), at });
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", event.currentTarget.href);
  render();
  goToPlace();
}

// `at` is a section's id, or a layer's shape. The focus goes there too, so that Tab goes on from that place.
function goToPlace() {
  const at = state.get("at");
  const row = [...document.querySelectorAll("#layers [data-key]")].find((one) => one.dataset.key === at);
  const place = row ?? document.getElementById(at);
  place?.scrollIntoView();
  const target = place?.querySelector(row ? ".toggle" : "form") ?? place?.querySelector("h2");
  if (target && !row) target.tabIndex = -1;
  target?.focus({ preventScroll: true });
}

const barBottom = () => Math.max(0, document.getElementById("bar").getBoundingClientRect().bottom);

// The first section that starts in the upper half of the view, or else the one that fills its top.
function sectionInView() {
  const top = barBottom();
  const boxes = [...document.querySelectorAll("section:not([hidden])")].map((one) => [one, one.getBoundingClientRect()]);
  const starting = boxes.find(([, box]) => box.top >= top - 20 && box.top < (top + innerHeight) / 2);
  return (starting ?? boxes.find(([, box]) => box.bottom > top))?.[0];
}

// The section in use, or else the one being read, stays where it is, though those above it grow or shrink.
// It goes back to its start if it would be lost from view. The focus stays too.
function keepingPlace(redraw, inUse) {
  const section = inUse ?? sectionInView();
  const [top, focus] = [section?.getBoundingClientRect().top, document.activeElement.dataset.focus];
  redraw();
  if (section) scrollBy(0, section.getBoundingClientRect().top - top);
  const lost = inUse ? section.getBoundingClientRect().bottom <= barBottom() + 40 : top < 0 && sectionInView() !== section;
  if (lost) section.scrollIntoView();
  [...document.querySelectorAll("[data-focus]")].find((one) => one.dataset.focus === focus)?.focus({ preventScroll: true });
}

// A list to choose from, whose choice is kept under `key`. Returns the choice and the control.
function chooser(view, key, title, options, usual = options[0]) {
  const value = options.includes(state.get(key)) ? state.get(key) : usual;
  const attributes = { name: key, "data-focus": `${view.number} ${key}`, onchange: (event) => change({ [key]: event.target.value }) };
  const select = make("select", attributes, options.map((one) => new Option(one, one, false, one === value)));
  return [value, make("label", title, " ", select)];
}

const chosenDevices = () => DATA.devices.filter((device) => [null, device.label].includes(state.get("device")));

// Sizes may be typed as 56x56, 56X56 or 56 × 56.
const searchable = (text) => text.toLowerCase().replaceAll("×", "x").replace(/(?<=\d)\s*x\s*(?=\d)/g, "x");

// A device's part of the page: the layers and steps that match the filter, and their uses in the networks that do.
function viewOf(device) {
  // The text report shortens a name with three dots, and such a name can be pasted here.
  const words = searchable(state.get("q") ?? "").split(/\s+|\.{3}/);
  const allows = (key, value) => !state.has(key) || state.get(key) === value;
  const networks = device.networks.filter((network) => allows("network", network.name));
  const usesIn = (layer, among) => sum(layer.uses.filter(([at]) => among.includes(device.networks[at])).map(([, count]) => count));
  const matches = (one) => words.every((word) => one.searchText.includes(word)) && allows("kind", one.kind) && allows("winner", one.winner);
  const layers = device.layers.filter((layer) => matches(layer) && (!state.has("network") || usesIn(layer, networks)));
  const models = device.models.filter((model) => allows("network", model.name))
    .map((model) => ({ model, steps: model.steps.filter(matches) })).filter(({ steps }) => steps.length);
  const won = layers.filter((layer) => layer.winner);
  const uses = (layer) => usesIn(layer, networks) || 1;
  const totalUs = sum(won.map((layer) => layer.us * uses(layer)));
  return {
    device, networks, models, layers, won, uses, usesIn, number: DATA.devices.indexOf(device),
    share: (layer) => (layer.us * uses(layer)) / totalUs,
    onDevice: !device.cpu && device.layers.some((layer) => layer.deviceUs),
  };
}
