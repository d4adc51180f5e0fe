// "Which method for this layer?": reads the form, and says what the table chooses and why.

const AXES = {
  kernel: ["kernel_h", "kernel_w"], stride: ["stride_h", "stride_w"], dilation: ["dilation_h", "dilation_w"],
  padding: ["pad_top", "pad_bottom", "pad_left", "pad_right"],
};
const FIELDS = [...document.querySelector("#ask form")?.elements ?? []];
const fieldName = (field) => field.name.slice("ask.".length);

// The form's text for a layer, by the keys of the address.
function fieldsOf(sizes) {
  return Object.fromEntries(FIELDS.map((field) => {
    const name = fieldName(field);
    const values = (AXES[name] ?? [name]).map((column) => sizes[column] ?? "none");
    const text = unique(values).length > 1 ? values.join(name === "padding" ? "," : "x") : String(values[0]);
    return [field.name, name === "bias" ? (sizes.bias ? "yes" : "no") : text];
  }));
}

// Returns the layer's sizes, or a sentence that says what is wrong with it.
function readForm() {
  const columns = {};
  let same = false;
  for (const field of FIELDS) {
    const [name, text] = [fieldName(field), field.value.trim().toLowerCase()];
    if (field.options) {
      if (!text) return `Choose the layer's ${name}.`;
      columns[name] = name === "bias" ? text === "yes" : text === "none" ? null : text;
      continue;
    }
    const [names, low] = [AXES[name] ?? [name], name === "padding" ? 0 : 1];
    const named = name === "padding" && ["same", "valid"].includes(text);
    same ||= named && text === "same";
    const values = named ? [0] : text.split(/\s*[x×,\s]\s*/).map((part) => (/^\d+$/.test(part) ? Number(part) : NaN));
    if (![1, names.length].includes(values.length) || !values.every((value) => value >= low && value <= DATA.maxSize)) {
      const others = { 1: "", 2: ", or two as height x width", 4: ", four as top, bottom, left, right, or the word same" }[names.length];
      return `${field.parentNode.firstChild.data.trim()} takes a whole number from ${low} to ${whole(DATA.maxSize)}${others}.`;
    }
    names.forEach((column, at) => (columns[column] = values[at % values.length]));
  }
  if (same) {
    for (const [size, axis, before, after] of [["height", "h", "pad_top", "pad_bottom"], ["width", "w", "pad_left", "pad_right"]]) {
      const [length, stride] = [columns[size], columns[`stride_${axis}`]];
      const total = Math.max(0, sizesOf(columns)[`span_${axis}`] - 1 - ((length - 1) % stride));
      [columns[before], columns[after]] = [Math.floor(total / 2), Math.ceil(total / 2)];
    }
  }
  const s = sizesOf(columns);
  if (s.in_channels % s.groups || s.out_channels % s.groups) return "The groups must divide both the input and the output channels.";
  if (s.out_height < 1 || s.out_width < 1) return `The kernel spans ${s.span_h}x${s.span_w}, which is more than the padded input.`;
  return largestTensor(s) > DATA.maxElements ? `A tensor may have at most ${whole(DATA.maxElements)} elements.` : s;
}

function askSection(view) {
  const sizes = readForm();
  if (typeof sizes === "string") return warning(sizes);
  const { device } = view;
  const found = lookUp(device, sizes);
  const [first, ...others] = found.choices;
  const headline = make("p.answer", { "data-source": found.source ?? "none" },
    first ? [make("b", methodName(first.method)), make("span.badge", found.source)] : make("b", "No method applies"));
  if (first?.by === "known") return [headline, knownAnswer(found)];
  if (found.tooLarge) return [headline, make("p", "Its tensors are too large for one buffer of this device, or for 32-bit indices.")];

  const [table, selection] = [device.lookup, device.selections[kindOf(sizes)]];
  const refused = device.methods.map((method) => [method, refusal(table, method, sizes)]).filter(([, reason]) => reason);
  const file = first && device.ours && table.own.find(([name]) => name === first.method)?.[1];
  const alike = !found.layer && device.layers.find((layer) =>
    layer.winner && DATA.columns.every((column) => ["bias", "activation"].includes(column) || layer.sizes[column] === sizes[column]));
  return [
    headline,
    make("p", found.layer ? "This layer has no winner. " : "This layer was not measured. ", reasonFor(found, selection, sizes)),
    first?.by === "rule" && selection.used && !within([["macs", ...selection.macs]], sizes)
      && warning(`This layer has ${whole(sizes.macs)} multiply-adds. ${selection.range}`),
    alike && make("p", "With another bias or activation it was measured, and ", layerLink(alike, `${alike.winner} won`), "."),
    file && warning("This method is yours. A lookup prefers it only once ", code(file), " is loaded."),
    first && device.ours && (device.workspaceLimit === null ? note : warning)(
      "A lookup also passes over a method whose workspace does not fit the device",
      device.workspaceLimit !== null && ` or the limit of ${digits(megabytes(device.workspaceLimit))} MB`,
      ", which this page cannot tell.", others.length > 0 && ` Next in line: ${others.map((one) => one.method).join(", ")}.`),
    refused.map(([method, reason]) => note(`Not ${method}: ${reason}.`)),
  ];
}

// Where the answers come below the form, the first line of each is repeated above it, and stays in view.
function showBriefAnswers(panels) {
  const brief = document.getElementById("brief");
  brief.replaceChildren(...[...panels.children].map((one) =>
    make("div", [one.querySelector("h3"), one.querySelector(".answer, .warning")].map((part) => part?.cloneNode(true)))));
  brief.parentNode.style.setProperty("--brief-height", `${brief.offsetHeight}px`);
}

function knownAnswer({ layer, source }) {
  if (!layer?.winner) return make("p", "A model has this convolution as one of its steps, so it gets the method and parameters that won there.");
  if (source !== "measured") return make("p", `Today's kernels can no longer run the measured winner, ${layer.winner}, as it was tuned, so this choice stands in.`);
  return [
    make("p", `This very layer was measured, and it takes ${digits(layer.us)} µs.`, flags(layer)),
    make("p", layerLink(layer, "See its methods and parameters"), "."),
  ];
}

function reasonFor({ region, similar, choices: [first] }, selection, sizes) {
  // Where the derived rule loses to the default, the table holds the default's tree in its place.
  if (first?.by === "rule" && !selection.used) {
    return "The derived rule does worse than the default method, so it gets that method, with parameters predicted from the measured layers.";
  }
  if (first?.by === "rule") {
    const { ranges } = selection.regions.find((one) => within(one.ranges, sizes));
    return ["The rule puts this method first, of those that apply, ", ranges.length ? ["where ", conditions(ranges)] : "for every such layer", "."];
  }
  const why = !region ? `There is no rule for ${kindOf(sizes)}`
    : region.methods.length ? "None of the rule's methods applies to it" : "It is unlike the layers that the rule was fitted to";
  if (similar) {
    return [why, ", so it gets the default method. Its parameters are predicted, since a similar layer was measured with that method: ", layerLink(similar, shortLabel(similar)), "."];
  }
  const so = {
    default: ", and no similar layer was measured with the default method, so it gets that method untuned.",
    fallback: ", so it gets the method that lost least on the measured layers, of those that apply.",
  };
  return why + (so[first?.by] ?? ".");
}
