// Plotly's charts, in the page's colours. Each takes its full height at once and is drawn as it comes near.

// Plotly reads tags and entities in every label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hover = (layer, ...lines) => [layer.name, layer.shape, ...lines].filter(Boolean).map(plain).join("<br>");
const pageColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// Every tick is labelled in full, since Plotly's own log axes repeat 2 and 5 in each decade.
function logAxis(text, values, label = COMPACT.format, margin = 1.25) {
  const [low, high] = [least(values) / margin, most(values) * margin];
  const powers = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) powers.push(power);
  const ticks = (steps, every = 1) => powers.filter((power) => power % every === 0)
    .flatMap((power) => steps.map((step) => Number(`${step}e${power}`))).filter((tick) => tick >= low && tick <= high);
  const choices = [ticks([1, 1.2, 1.5, 2, 3, 4, 5, 6, 8]), ticks([1, 2, 5]), ticks([1, 3]), ticks([1]), ticks([1], 2)];
  const tickvals = choices.find((one) => one.length <= 6) ?? ticks([1], 3);
  return { type: "log", title: { text }, range: [low, high].map(Math.log10), tickvals, ticktext: tickvals.map((tick) => label(tick)) };
}

// Trials are counted in whole numbers.
const trialAxis = (last) => ({ title: { text: "trial" }, range: [0.5 - last / 50, last * 1.03 + 0.5], ...(last < 9 && { dtick: 1 }) });

// A trace for each method. A point is {method, x, y, text}, and may be hollow, or have a layer to open.
function marks(points) {
  return grouped(points, (point) => point.method).map(([method, own]) => ({
    method, mode: "markers", hoverinfo: "text",
    x: own.map((point) => point.x), y: own.map((point) => point.y),
    hovertext: own.map((point) => point.text), customdata: own.map((point) => point.layer.shape),
    marker: {
      color: COLOURS.get(method), size: points.length > 300 ? 6 : 9, opacity: 0.85,
      symbol: own.map((point) => (point.hollow ? "circle-open" : "circle")),
    },
  }));
}

const DASHES = ["solid", "dash", "dot", "dashdot"];
const guide = (key, x, y, at = 0) =>
  ({ key, sign: `line.${DASHES[at]}`, x, y, mode: "lines", hoverinfo: "skip", line: { color: pageColour("faint"), width: 1.5, dash: DASHES[at] } });

// A trace is listed in the key by its `method`, or by its `key` and `sign`.
function plot(name, traces, layout) {
  const methods = [...COLOURS.keys()].filter((method) => traces.some((trace) => trace.method === method));
  const others = traces.filter((trace) => trace.key).map((trace) => make("span", make(`i.swatch.${trace.sign}`), trace.key));
  const area = make("div.canvas", { style: `height: ${layout.height ?? 380}px` });
  area.draw = () => draw(area, traces, layout);
  return make("div.chart", { "data-chart": name }, make("p.key", methods.map(methodName), others), area);
}

function draw(area, traces, layout) {
  nearView.unobserve(area);
  if (!area.isConnected || area.children.length) return;
  const axis = (own) => ({ gridcolor: pageColour("line"), zeroline: false, automargin: true, ticklabelstandoff: 4, ...own, title: { standoff: 8, ...own.title } });
  const axes = Object.entries(layout).filter(([name]) => name.includes("axis")).map(([name, own]) => [name, axis(own)]);
  Plotly.newPlot(area, traces, {
    ...layout, ...Object.fromEntries(axes), width: area.clientWidth, height: area.clientHeight,
    margin: { l: 10, r: 20, t: 10, b: 10 }, paper_bgcolor: "#0000", plot_bgcolor: "#0000",
    font: { family: getComputedStyle(area).fontFamily, size: 12, color: pageColour("ink") },
    showlegend: false, hovermode: "closest", hoverlabel: { align: "left" },
    dragmode: false, // a drag must scroll the page on a phone, and the filter does what a zoom would
  }, { displayModeBar: false });
  area.on("plotly_click", ({ points: [{ customdata: shape }], event }) => {
    if (shape && event.pointerType !== "touch" && matchMedia("(hover: hover)").matches) layerLink({ shape }).click();
  });
}

const nearView = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && entry.target.draw()), { rootMargin: "300px" });

// Plotly comes last in the file, so that the tables show before it is read.
function watchPlots() {
  nearView.disconnect();
  if (window.Plotly) document.querySelectorAll(".canvas:empty").forEach((area) => nearView.observe(area));
}

addEventListener("DOMContentLoaded", watchPlots);
addEventListener("beforeprint", () => document.querySelectorAll(".canvas").forEach((area) => area.draw()));
