// The first screen: the gain, what to doubt, each network's total, and the layers that matter most.

const BAR_ROWS = 8;
const LEAST_GAIN = 1.005; // that does not round to 1.00
const megabytes = (bytes) => bytes / 2 ** 20;
const figure = (value, ...words) => make("p", make("b", value), words);
const largestGain = (one, noun, name) => figure(ratio(one.gain), `on the ${noun} that gained most, `, name, make("small", one.gainTimes));
const shortLabel = (one) => breakable(one.name || one.shape);

function summarySection(view) {
  const { device, layers, won } = view;
  const gained = largestFirst(won.filter((layer) => layer.gain), (layer) => layer.gain);
  const trials = sum(searchesOf(layers).map((search) => search.trials));
  const wins = largestFirst(grouped(won, (layer) => layer.winner), ([, own]) => own.length);
  const row = (layer, value, text) => ({ label: layerLink(layer), method: layer.winner, value, text });
  const costliest = largestFirst(won, view.share).slice(0, BAR_ROWS).map((layer) => row(layer, view.share(layer), percent(view.share(layer))));
  const gains = gained.filter((layer) => layer.gain >= LEAST_GAIN).slice(0, BAR_ROWS).map((layer) => row(layer, layer.gain, ratio(layer.gain)));
  return [
    make("div.figures",
      gained.length > 0 && [
        figure(ratio(geometricMean(gained.map((layer) => layer.gain))), "the speed of the ", term("default"), ", as a ", term("geometric mean"), ` of ${counted(gained.length, "layer")}`),
        largestGain(gained[0], "layer", layerLink(gained[0], shortLabel(gained[0]))),
      ],
      figure(`${whole(won.length)} of ${whole(layers.length)}`, term("layer", "layers"), " have a ", term("winner")),
      trials > 0 && figure(whole(trials), term("configuration", trials > 1 ? "configurations" : "configuration"), " tried")),
    won.length > 0 && [
      make("div.wins", wins.map(([method, own]) => make("i", { style: `flex: ${own.length}; background: ${COLOURS.get(method)}` }))),
      make("p.key", "Layers won:", wins.map(([method, own]) => make("span", methodName(method), " ", make("b", whole(own.length))))),
    ],
    doubts(view),
    won.length > 0 && make("div.pair",
      make("div", { "data-chart": "time" }, make("h4", "Where the time goes, as a ", term("share"), " of the total"), bars(costliest)),
      gains.length > 0 && make("div", { "data-chart": "gain" }, make("h4", "The largest ", term("gain", "gains"), " over the default"), bars(gains, 1))),
    networkTotals(view),
    device.libraryNotes.map((text) => note(`Over all layers: ${text}`)),
    peakRatesNote(view),
    !device.imported && note("Limits: an ", term("error"), " of ",
      Object.entries(device.errorLimits).map(([dtype, limit]) => `${exponent(limit)} in ${dtype}`).join(", "), ", and ",
      device.workspaceLimit === null ? "any " : `${digits(megabytes(device.workspaceLimit))} MB of `, term("workspace"), "."),
    DATA.devices.length > 1 && device.driver && note(`The driver is ${device.driver}.`),
  ];
}

// What a reader must know before trusting the figures. Each count links to its layers.
function doubts({ device, layers, won }) {
  const about = (flag, ...sentence) => {
    const count = layers.filter((layer) => layer.flags.includes(flag)).length;
    const narrower = () => ({ q: unique([...(state.get("q") ?? "").split(" "), `is:${flag}`]).join(" ").trim() });
    return count > 0 && warning("On ", link("layers", narrower, counted(count, "layer")), ", ", sentence);
  };
  const update = code("tuner check --update");
  return [
    device.imported && warning("These times were imported. They were neither measured nor checked here."),
    !won.length && warning("No method has a usable result; the causes are under ", link("failures", () => ({}), "Failures"), ". ",
      code("tuner sweep"), " goes on where a sweep stopped, and ", code("tuner devices"), " tests the device."),
    about("stale", "the winner is ", term("stale"), ". ", update, " measures it again."),
    about("noisy", "the times are ", term("noisy"), ". Run ", update.cloneNode(true), " while the machine is quiet."),
    about("unfinished", "a trial was ", term("screened"), " well ahead of the winner but is not a ", term("finalist"),
      ". Either the machine's speed varied, or the sweep was stopped early and ", code("tuner sweep"), " can go on."),
    about("unmeasured", "a method that applies has not been timed."),
    about("short-search", `the winning method had fewer than ${DATA.fewTrials} `, term("trial", "trials"), ". More may be gained."),
    about("beats-peak", "the winner beats the ", term("peak rates"), ", so those are too low. ", update.cloneNode(true), " measures them again."),
  ];
}

function networkTotals(view) {
  const rows = view.networks.map((network) => {
    const uses = (layer) => view.usesIn(layer, [network]);
    const [own, won] = [view.layers.filter(uses), view.won.filter(uses)];
    // A total is NaN, and so not shown, unless it covers every layer that has a winner.
    const ms = (name) => sum(won.map((layer) => layer[name] * uses(layer))) / 1e3 || NaN;
    const count = sum(own.map(uses));
    return { network, count, ms, leftOut: count - sum(won.map(uses)) + sum(network.skipped.map(([, times]) => times)) };
  }).filter((row) => row.count);
  const times = (title, untuned, tuned, explained) => [
    number(`${title} default`.trim(), "ms", (row) => row.ms(untuned), digits, { term: "default" }),
    number(`${title} tuned`.trim(), "ms", (row) => row.ms(tuned), digits, { term: explained }),
    number(`${title} gain`.trim(), "ratio", (row) => row.ms(untuned) / row.ms(tuned), ratio),
  ];
  const partial = ["q", "winner"].some((key) => state.has(key));
  const skipped = rows.flatMap(({ network }) => network.skipped.map((one) => [network.name, ...one]));
  return rows.length > 0 && [
    make("h4", partial ? "Each network's total, of its layers that match the filter" : "Each network's total, of its convolutions"),
    table(view, [
      words("network", (row) => row.network.name, (row) => link("summary", () => ({ network: row.network.name }), row.network.name), { wide: true }),
      ...times(view.onDevice ? "clock" : "", "defaultUs", "us", "clock time"),
      ...(view.onDevice ? times("device", "defaultDeviceUs", "deviceUs", "device time") : []),
      number("convolutions", "count", (row) => row.count, whole),
      rows.some((row) => row.leftOut) && number("left out", "count", (row) => row.leftOut, whole, { term: "left out" }),
    ], rows, { key: "summary.networks" }),
    skipped.length > 0 && table(view, [
      words("cannot be tuned", (row) => `${row[0]}: ${row[1]}`, undefined, { wide: true }),
      number("uses", "count", (row) => row[2], whole),
      words("why", (row) => row[3], undefined, { wide: true }),
    ], skipped, { key: "summary.skipped", limit: 5 }),
  ];
}

function peakRatesNote({ device, won }) {
  const { memory_gb_s: memory, launch_us: launch, ...rates } = device.peakRates;
  // Rates that a winner beats are no measure of the others.
  const bounded = won.some((layer) => layer.flags.includes("beats-peak")) ? [] : won.filter((layer) => layer.bound);
  return memory && note(term("peak rates", "Peak rates"), ": ", Object.entries(rates).map(([unit, rate]) => `${unit} ${whole(rate)}`).join(", "),
    ` GFLOP/s; memory ${whole(memory)} GB/s; a launch ${digits(launch)} µs.`,
    bounded.length > 0 && ` The median winner reaches ${percent(median(bounded.map((layer) => layer.ofBound)))} of the speed that they allow.`);
}
