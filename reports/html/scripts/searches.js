// How the searches went, for one layer and for all, and the trials that failed.

const MIN_SEARCHES = 3; // behind a point of a mean curve
const APART = 1.25; // a screening time and a final time that differ by more than this are remarked on
const PARAMETERS_SHOWN = 3;

const searchesOf = (layers) => layers.flatMap((layer) => layer.methods.flatMap((method) => method.search ?? []));
const bestAt = (search, trial) => search.records.findLast(([number]) => number <= trial)?.[1];
const bestUs = (search) => search.records.at(-1)?.[1];
const disagrees = ({ search, status, us }) => status === "ok" && search && Math.abs(Math.log(bestUs(search) / us)) > Math.log(APART);
const curve = (method, more) => ({ method, hoverinfo: "text", line: { shape: "hv", color: COLOURS.get(method) }, ...more });

// Whether a trial that never reached the final round was screened well ahead of the winner, at both its times.
function unfinished(layer) {
  const winner = layer.methods.find((method) => method.name === layer.winner);
  const winnerUs = Math.min(layer.us, winner?.screenedUs ?? Infinity);
  return searchesOf([layer]).some((search) => !search.retimedUs && APART * bestUs(search) < winnerUs
    && !search.failures.some(([status]) => status === "wrong"));
}

function layerSearch(layer) {
  const methods = layer.methods.filter((method) => method.search?.records.length);
  if (!methods.length) return [];
  const finals = methods.filter((method) => method.status === "ok");
  const curves = methods.map(({ name, search }) => {
    const x = unique([...search.records.map(([number]) => number), search.trials]);
    const y = x.map((trial) => bestAt(search, trial));
    const hovertext = x.map((trial, at) => plain(`${name}: ${digits(y[at])} µs after ${counted(trial, "trial")}`));
    return curve(name, { x, y, hovertext, mode: "lines+markers" });
  });
  const diamonds = {
    key: "final time, as in the table", sign: "diamond", mode: "markers", hoverinfo: "text",
    x: finals.map((method) => method.search.trials), y: finals.map((method) => method.us),
    hovertext: finals.map((method) => plain(`${method.name}: ${digits(method.us)} µs in the final round`)),
    marker: { symbol: "diamond-open", size: 13, line: { width: 2 }, color: finals.map((method) => COLOURS.get(method.name)) },
  };
  const traces = [...curves, diamonds];
  const axes = { xaxis: trialAxis(most(methods.map((method) => method.search.trials))), yaxis: logAxis("clock time, µs", traces.flatMap((trace) => trace.y), undefined, 1.15) };
  const single = methods.filter((method) => method.search.trials === 1).map((method) => method.name);
  return make("div.pair",
    make("div", make("h4", "The best ", term("screened", "screening time"), " so far"), plot("layer-search", traces, { height: 260, ...axes }),
      single.length > 0 && note(`Only one trial was made of ${single.join(", ")}, which says nothing of what more would find.`),
      methods.filter(disagrees).map(({ name, us, search }) => note(
        `The ${name} curve ends at ${digits(bestUs(search))} µs, and the table says ${digits(us)} µs. `,
        search.retimedUs ? `Timed again in the final round, its fastest trial took ${digits(search.retimedUs)} µs.`
          : "Its fastest trial did not reach the last final round, or failed there."))),
    importance(methods.map((method) => [method.name, [method.search]])));
}

function importance(byMethod) {
  const rows = byMethod.flatMap(([method, searches]) => {
    const variation = sum(searches.map((search) => search.variation));
    const parts = grouped(searches.flatMap((search) => search.explained), ([name]) => name)
      .map(([name, own]) => ({ method, label: [`${method}: `, code(name)], value: sum(own.map(([, part]) => part)) / variation }));
    return largestFirst(parts.filter((part) => part.value >= 0.01), (part) => part.value).slice(0, PARAMETERS_SHOWN);
  });
  const enough = byMethod.flatMap(([, searches]) => searches).filter((search) => search.variation).length;
  return make("div", { "data-chart": "importance" }, make("h4", "The parameters that ", term("variance", "mattered most")),
    rows.length ? [bars(rows.map((row) => ({ ...row, text: percent(row.value) }))), note(`From the ${counted(enough, "search", "searches")} with at least ${DATA.minTrials} timed trials.`)]
      : note("There are too few trials to tell."));
}

// At each trial, the mean gain of the searches that got that far. One that has stopped is not carried on.
function meanProgress(searches) {
  const points = [];
  for (let trial = 1; ; trial += Math.ceil(trial / 50)) {
    const running = searches.filter((search) => search.trials >= Math.max(trial, 2) && search.records.length);
    if (running.length < MIN_SEARCHES) return points;
    const gain = geometricMean(running.map((search) => search.records[0][1] / (bestAt(search, trial) ?? search.records[0][1])));
    points.push({ trial, gain, count: running.length });
  }
}

function progressChart(byMethod) {
  const traces = byMethod.flatMap(([method, searches]) => {
    const points = meanProgress(searches);
    const shared = {
      mode: "lines", x: points.map((point) => point.trial),
      hovertext: points.map((point) => plain(`${method}, trial ${point.trial}: ${ratio(point.gain)} in ${point.count} searches`)),
    };
    const lines = [{ y: points.map((point) => point.gain) }, { y: points.map((point) => point.count), yaxis: "y2" }];
    return points.length ? lines.map((line) => curve(method, { ...shared, ...line })) : [];
  });
  if (!traces.length) return note(`No method has ${MIN_SEARCHES} searches of more than one trial, so there is no mean to draw. A layer's row shows its own searches.`);
  const counts = most(traces.filter((trace) => trace.yaxis).map((trace) => trace.y[0]));
  const gains = most(traces.filter((trace) => !trace.yaxis).flatMap((trace) => trace.y));
  return [
    plot("progress", traces, {
      height: 400, xaxis: { ...trialAxis(most(traces.map((trace) => trace.x.at(-1)))), anchor: "y2" },
      yaxis: { title: { text: "speed over the first trial" }, ticksuffix: "×", domain: [0.38, 1], range: [0.99, Math.max(1.1, gains * 1.03)] },
      yaxis2: { title: { text: "searches" }, domain: [0, 0.3], rangemode: "tozero", ...(counts < 6 && { dtick: 1 }) },
    }),
    note(`A point is the mean of only those searches that got that far, and the lower chart counts them. A curve ends when fewer than ${MIN_SEARCHES} are left, and it can fall as searches stop.`),
  ];
}

function searchSection(view) {
  const byMethod = view.device.methods
    .map((name, at) => [name, view.layers.flatMap((layer) => layer.methods[at].search ?? [])])
    .filter(([, searches]) => searches.length);
  if (!byMethod.length) return note(view.device.imported ? "Imported times come with no searches." : "No search is stored.");
  const all = searchesOf(view.layers);
  const single = (searches) => searches.filter((search) => search.trials === 1).length;
  const apart = view.layers.filter((layer) => layer.methods.some(disagrees)).length;
  return [
    single(all) > 0 && make("p", `${whole(single(all))} of ${counted(all.length, "search", "searches")} had only one trial. That says nothing of what more trials would find, so the curves leave them out.`),
    make("div.pair", make("div", make("h4", "What more trials gained"), progressChart(byMethod)), importance(byMethod)),
    table(view, [
      words("method", ([method]) => method, ([method]) => methodName(method)),
      number("searches", "count", ([, own]) => own.length, whole, { term: "search" }),
      number("with one trial", "count", ([, own]) => single(own), whole),
      number("median length", "trials", ([, own]) => median(own.map((search) => search.trials)), String),
      number("longest", "trials", ([, own]) => most(own.map((search) => search.trials)), whole),
    ], byMethod),
    apart > 0 && note(`On ${whole(apart)} of ${counted(view.layers.length, "layer")}, a method's best screening time and its final time are over ${percent(APART - 1)} apart. `,
      "Either the same trial ran at another speed when it was timed again, or it was not a finalist. Each layer's row says which."),
  ];
}

function failuresSection(view) {
  const results = view.layers.flatMap((layer) => layer.methods.map((method) => ({ layer, method })));
  const failed = results.flatMap(({ method }) => (method.search?.failures ?? []).map(([status, trials, example]) => ({ name: method.name, status, trials, example })));
  const causes = grouped(failed, (one) => `${one.status} ${one.name}`).map(([, own]) =>
    ({ ...own[0], trials: sum(own.map((one) => one.trials)), example: own.find((one) => one.example)?.example ?? NONE }));
  const unusable = results.filter(({ method }) => method.failed);
  return [
    causes.length ? table(view, [
      words("cause", (row) => row.status, (row) => term(row.status)),
      words("method", (row) => row.name, (row) => methodName(row.name)),
      number("trials", "count", (row) => row.trials, whole),
      words("for example", (row) => row.example, undefined, { wide: true }),
    ], causes, { key: "failures.causes", sort: "-trials" }) : note("No trial failed."),
    unusable.length > 0 && [make("h4", "Methods with no usable result"), table(view, [
      words("layer", (row) => row.layer.name, (row) => layerLink(row.layer), { term: "layer", wide: true }),
      words("method", (row) => row.method.name, (row) => methodName(row.method.name)),
      words("cause", (row) => row.method.cause ?? "screened, but the sweep stopped before the final round", undefined, { wide: true }),
    ], unusable, { key: "failures.methods" })],
  ];
}
