// The models that were tuned as they run: each one's time as a whole, its memory, and its steps.

const COSTLIEST_STEPS = 3;

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));
const stepColumn = words("step", (step) => `${step.name} ${step.shape}`, layerLabel, { term: "step", wide: true });

function modelsSection(view) {
  return [
    view.models.map(modelFigures),
    note(view.device.modelNote),
    view.device.stepDoubts.map((text) => warning(withCode(text))),
    view.models.map(({ model, steps }) => stepTables(view, model, steps)),
  ];
}

// The steps are those that match the filter, the costliest first.
function modelFigures({ model, steps }) {
  const [gainedMost] = largestFirst(steps.filter((step) => step.gain >= LEAST_GAIN), (step) => step.gain);
  const costliest = steps.filter((step) => step.share).slice(0, COSTLIEST_STEPS);
  const line = (text) => make("span.name", text);
  return make("div.model", make("h3", model.name), make("div.figures",
    model.afterUs ? figure(ratio(model.beforeUs / model.afterUs), "as fast as it was:", line(`${duration(model.beforeUs)} before`), line(`${duration(model.afterUs)} after`))
      : figure(NONE, "It has no time as a whole."),
    model.memory && figure(model.memory, "of device memory at most"),
    gainedMost && largestGain(gainedMost, "step", line(shortLabel(gainedMost))),
    costliest.length > 0 && figure(percent(sum(costliest.map((step) => step.share))), "of the time is in the costliest ",
      term("step", costliest.length > 1 ? "steps" : "step"), ":", costliest.map((step) => line(shortLabel(step))))));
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
    model.us && note(`Timed one by one, its ${counted(model.uses, "step")} take ${duration(model.us)} with the `, term("winner", "winners"),
      model.defaultUs && [`, and ${duration(model.defaultUs)} with the `, term("default", "defaults")], "."),
    model.notes.map((text) => note(text)),
    failures.length > 0 && [make("h4", "Methods with no usable result"), table(view, [
      stepColumn,
      words("method", (row) => row.method, (row) => methodName(row.method)),
      words("cause", (row) => row.cause, undefined, { wide: true }),
    ], failures, { key: `${key}.failures` })],
  ];
}
