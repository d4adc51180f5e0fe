// The roofline, and the chart of error against time.

function rooflineSection({ device, won }) {
  const points = won.map((layer) => ({
    layer, method: layer.winner, x: layer.intensity, y: layer.gflops,
    text: hover(layer, `${layer.winner}: ${digits(layer.gflops)} GFLOP/s`, layer.bound && `${percent(layer.ofBound)} of the bound set by ${layer.bound}`),
  }));
  const memory = device.peakRates.memory_gb_s;
  const units = memory ? grouped(unique(won.map((layer) => layer.sizes.dtype)), (dtype) => device.roofs[dtype]) : [];
  const across = [...points.map((point) => point.x), ...units.map(([unit]) => device.peakRates[unit] / memory)];
  const roofs = units.map(([unit, dtypes], at) => {
    const rate = device.peakRates[unit];
    const x = [least(across) / 1.25, rate / memory, most(across) * 1.25];
    const key = `${dtypes.join(", ")} roof: ${whole(memory)} GB/s, ${whole(rate)} GFLOP/s`;
    return guide(key, x, x.map((intensity) => Math.min(rate, intensity * memory)), at);
  });
  const rates = [...points.map((point) => point.y), ...units.map(([unit]) => device.peakRates[unit])];
  const launchBound = won.filter((layer) => layer.bound === "launches").length;
  // A winner can also beat the cost of a launch, or the rate of a slower unit, and still lie under the roof.
  const provesItLow = (layer) => layer.flags.includes("beats-peak") && layer.bound === "arithmetic"
    && layer.gflops > device.peakRates[device.roofs[layer.sizes.dtype]];
  return [
    plot("roofline", [...marks(points), ...roofs], { xaxis: logAxis("operations per byte of the tensors", across), yaxis: logAxis("GFLOP/s", rates) }),
    memory
      ? note("Winograd and FFT save operations, and a cache saves traffic, so a mark can pass the roof.",
        won.some(provesItLow) && " Even so, this roof is too low, as the summary says.",
        launchBound > 0 && ` The cost of launching, which the roof leaves out, bounds ${counted(launchBound, "layer")}.`)
      : note("There is no roof, because this device's peak rates were not measured.", device.ours && " A sweep measures them as it ends."),
  ];
}

function errorSection({ device, won }) {
  const points = won.flatMap((layer) => layer.finalists.filter(([, , error]) => error).map(([method, variant, error, us, allowed]) => ({
    layer, method, x: error, y: us / layer.us, hollow: !allowed, text: hover(layer, `${variant}: ${digits(us)} µs, error ${exponent(error)}`),
  })));
  if (!points.length) return note(device.imported ? "Imported times come with no errors." : "Every result is exact.");
  const yaxis = logAxis("clock time over the winner's", points.map((point) => point.y), (tick) => `${tick}×`, 1.1);
  const limits = unique(won.map((layer) => layer.sizes.dtype)).filter((dtype) => device.errorLimits[dtype]).map((dtype, at) => {
    const limit = device.errorLimits[dtype];
    return guide(`${dtype} limit: ${exponent(limit)}`, [limit, limit], yaxis.range.map((power) => 10 ** power), at);
  });
  const errors = [...points.map((point) => point.x), ...limits.map((limit) => limit.x[0])];
  return plot("error", [...marks(points), ...limits], { xaxis: logAxis("relative error", errors, (tick) => tick.toExponential(), 1.5), yaxis });
}
