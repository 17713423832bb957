CHARTS.sweep = (box, sweep) => {
  (sweep.numeric ? curvesChart : settingsChart)(box, sweep, data.columns[sweep.column]);
};

function sweepTrace(curve, i) {
  const entries = curve.entries.map((id) => data.entries[id]);
  return {
    name: label(shorten(curve.name, 40)), legendgroup: `curve ${i}`, customdata: curve.entries,
    y: entries.map((entry) => entry.value), error_y: whiskers(entries),
    hovertext: entries.map(hoverText), hoverinfo: "text",
  };
}

// A very wide interval runs off the chart instead of flattening it.
function valueRange(curves, type) {
  const entries = curves.flatMap((curve) => curve.entries.map((id) => data.entries[id]));
  const values = [...entries.map((entry) => entry.value), ...curves.flatMap((curve) => curve.ideal).filter(Boolean)];
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (least <= 0) return { type: "linear" };
  const top = Math.min(Math.max(most, ...entries.map((entry) => entry.high ?? 0)), 1.5 * most) * 1.05;
  return { range: type === "log" ? [Math.log10(least / 1.5), Math.log10(top * 1.3)] : [0, top] };
}

function curvesChart(box, { axis: name, curves, ideal }, column) {
  const x = [...new Set(curves.flatMap((curve) => curve.x))];
  const type = Math.min(...x) > 0 && Math.max(...x) / Math.min(...x) > 16 ? "log" : "linear";
  const traces = curves.flatMap((curve, i) => [
    {
      ...sweepTrace(curve, i), x: curve.x, mode: "lines+markers",
      marker: { color: seriesColour(i), symbol: seriesSymbol(i), size: 7 },
    },
    {
      name: label(ideal), x: curve.x, y: curve.ideal, mode: "lines", hoverinfo: "skip", legendgroup: `curve ${i}`,
      line: { color: seriesColour(i), dash: "dot", width: 1.2 }, showlegend: i === 0, visible: curve.ideal.some(Boolean),
    },
  ]);
  plot(box, traces, {
    showlegend: true,
    xaxis: axis(name, { type, tickvals: x, ticktext: x.map((value) => number(value)) }),
    yaxis: axis(column.unit || column.metric, { type, ...valueRange(curves, type) }),
  });
}

function settingsChart(box, { curves }, column) {
  const withMemory = curves.some((curve) => curve.memory.some(Boolean));
  const bars = (curve, i) => ({
    ...sweepTrace(curve, i), type: "bar", x: curve.x.map(label), marker: { color: seriesColour(i) },
  });
  const memory = (curve, i) => ({
    ...bars(curve, i), y: curve.memory.map((bytes) => bytes && bytes / 2 ** 30), error_y: { visible: false },
    xaxis: "x2", yaxis: "y2", showlegend: false, hoverinfo: "y",
  });
  plot(box, [...curves.map(bars), ...(withMemory ? curves.map(memory) : [])], {
    showlegend: true, bargap: 0.3,
    xaxis: axis("", { type: "category", domain: [0, withMemory ? 0.42 : 1] }),
    yaxis: axis(column.unit || column.metric, valueRange(curves, "linear")),
    xaxis2: axis("", { type: "category", domain: [0.58, 1], anchor: "y2" }),
    yaxis2: axis("peak memory, GiB", { anchor: "x2" }),
  });
}
