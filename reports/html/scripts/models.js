// The models that were tuned as they run: each one's time as a whole, and its steps.

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));
const stepColumn = words("step", (step) => `${step.name} ${step.shape}`, layerLabel, { term: "step", wide: true });

function modelsSection(view) {
  const time = (title, name, more) => number(title, "ms", ({ model }) => (model[name] ?? NaN) / 1e3, digits, more);
  return [
    table(view, [
      words("model", ({ model }) => model.name, undefined, { wide: true }),
      time("before", "beforeUs"), time("after", "afterUs"),
      number("gain", "ratio", ({ model }) => model.beforeUs / model.afterUs, ratio),
      number("steps", "count", ({ model }) => model.uses, whole, { term: "step" }),
      time("sum of defaults", "defaultUs", { term: "default" }), time("sum of winners", "us", { term: "winner" }),
    ], view.models, { key: "models" }),
    note(view.device.modelNote),
    view.device.stepDoubts.map((text) => warning(withCode(text))),
    view.models.map(({ model, steps }) => stepTables(view, model, steps)),
  ];
}

function stepTables(view, model, steps) {
  const key = `models.${view.device.models.indexOf(model)}`;
  const runnerUp = (step) => (step.runnerUp ? [methodName(step.runnerUp), ` ${ratio(step.margin)}`, step.screened && flag("screened")] : NONE);
  const failures = steps.flatMap((step) => step.failures.map(([method, cause]) => ({ ...step, method, cause })));
  return [
    make("h4", `The steps of ${model.name}`),
    table(view, [
      stepColumn, winnerColumn,
      number("uses", "count", (step) => step.uses, whole),
      number("time", "µs", (step) => step.us, digits, { term: "clock time" }),
      number("share", "of the time", (step) => step.share, percent),
      gainColumn(true),
      words("runner-up", (step) => step.runnerUp, runnerUp),
    ], steps, { key: `${key}.steps`, limit: LAYER_ROWS }),
    model.notes.map((text) => note(text)),
    failures.length > 0 && [make("h4", "Methods with no usable result"), table(view, [
      stepColumn,
      words("method", (row) => row.method, (row) => methodName(row.method)),
      words("cause", (row) => row.cause, undefined, { wide: true }),
    ], failures, { key: `${key}.failures` })],
  ];
}
