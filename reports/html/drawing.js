// Draws each panel's charts in the page's colours, and again when its controls, its table or the page change.

function viewOf(panel, element) {
  const css = getComputedStyle(element);
  const colours = ["ink", "faint", "line"].map((name) => [name, css.getPropertyValue(`--${name}`).trim()]);
  const controls = [...panel.querySelectorAll("select")].map((select) => [select.name, select.value]);
  const rows = () => [...panel.querySelector("tbody").rows].filter((row) => !row.hidden).map((row) => row.dataset.index);
  return { ...Object.fromEntries([...colours, ...controls]), rows, font: css.fontFamily, narrow: element.clientWidth < 440 };
}

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Plotly's own legend takes a line for each entry on a phone.
function keyEntry(trace) {
  const swatch = make("i", { className: trace.mode === "lines" ? "line" : trace.marker.symbol === "circle-open" ? "ring" : "" });
  swatch.style.background = DATA.colours[trace.name] ?? "";
  const entry = make("span", { textContent: trace.name });
  entry.prepend(swatch);
  return entry;
}

function draw(panel, element) {
  if (!element.children.length) element.append(make("p", { className: "key" }), make("div"));
  const [key, plot] = element.children;
  const view = viewOf(panel, element);
  const chart = CHARTS[element.dataset.chart](DATA.devices[panel.dataset.device], view);
  plot.hidden = typeof chart === "string";
  if (plot.hidden) return key.replaceChildren(chart);
  const [traces, layout] = chart;
  const axis = (own) => ({ gridcolor: view.line, zeroline: false, automargin: true, ticklabelstandoff: 4, ...own, title: { standoff: 8, ...own.title } });
  if (view.narrow) layout.xaxis.nticks = 4;
  key.replaceChildren(...traces.map(keyEntry));
  Plotly.react(plot, traces, {
    height: 400, ...layout, width: element.clientWidth,
    margin: { l: 10, r: 10, t: 10, b: 10, ...layout.margin }, xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis),
    font: { family: view.font, size: 12, color: view.ink }, paper_bgcolor: "#0000", plot_bgcolor: "#0000",
    showlegend: false, hovermode: "closest", hoverlabel: { align: "left" },
    dragmode: view.narrow ? false : "zoom", // on a phone, a drag must scroll the page
  }, { displayModeBar: false });
}

// The map opens on the two features by which the rule divides the most layers.
function chooseAxes(panel, device) {
  const kind = panel.querySelector("[name=kind]").value;
  const weights = { macs: 0.2, reduction: 0.1 };
  for (const region of device.regions[kind]) {
    for (const feature of splitting(device, kind, region)) weights[feature] = (weights[feature] ?? 0) + region.layers;
  }
  const [x, y] = Object.keys(weights).sort((a, b) => weights[b] - weights[a]);
  panel.querySelector("[name=x]").value = x;
  panel.querySelector("[name=y]").value = y;
}

for (const panel of document.querySelectorAll("[data-device]:has(.chart)")) {
  const device = DATA.devices[panel.dataset.device];
  const redraw = () => panel.querySelectorAll(".chart").forEach((element) => draw(panel, element));
  const [kinds, layers] = ["kind", "layer"].map((name) => panel.querySelector(`[name=${name}]`));
  if (kinds) {
    chooseAxes(panel, device);
    kinds.addEventListener("change", () => chooseAxes(panel, device));
  }
  layers?.append(...device.layers.map((layer, index) => new Option(layer.name, index)));
  panel.addEventListener("change", (event) => event.target.matches("select") && redraw());
  panel.addEventListener("rows", () => panel.closest("#methods") && redraw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  let width = 0;
  new ResizeObserver(() => {
    if (width !== panel.clientWidth) setTimeout(redraw); // each in a task of its own, so the text shows first
    width = panel.clientWidth;
  }).observe(panel);
}
