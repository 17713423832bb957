// One function for each kind of chart, given its element and its data.

const MOST_BARS = 15;
const valueText = (entry) => `${number(entry.value)} ${data.columns[entry.column].unit}`;
const hardwareOf = (entry) => entry.hardware ?? data.rows[entry.row].hardware;
const hoverText = (entry) => `${label(data.rows[entry.row].name)}<br>${label(valueText(entry))}`;

function rankingChart(box, { bars }) {
  const matching = bars.filter(([id]) => !filteredOut.has(data.entries[id].row));
  const shown = box.dataset.everyBar ? matching : matching.slice(0, MOST_BARS);
  const entries = shown.map(([id]) => data.entries[id]);
  const y = shown.map((_, i) => i);
  const trials = bars.length === 1 ? entries.flatMap((entry) => entry.trials.map((trial) => trial[2])) : [];
  const ends = [...trials, ...entries.flatMap((entry) => [entry.value, Math.min(entry.high ?? 0, entry.value * 1.5)])];
  const [left, right] = [Math.min(0, ...ends), Math.max(0, ...ends) * 1.02 || 1];
  // Names stand above their bars, where a phone has room for them.
  const above = (x, textposition, text) => ({
    mode: "text", x: y.map(() => x), y: y.map((i) => i - 0.45), text, textposition,
    textfont: { color: colour("ink"), size: 12.5 }, hoverinfo: "skip", cliponaxis: false,
  });
  const names = shown.map(([, place, shared], i) => {
    const { name } = data.rows[entries[i].row];
    const hardware = hardwareOf(entries[i]);
    const start = bars.length === 1 ? name : `${shared ? "=" : ""}${place}. ${name}${shared && ` (${shared})`}${entries[i].outdated ? " (outdated)" : ""}`;
    return label(shorten(hardware ? `${start} · ${hardware}` : start, box.clientWidth / 7 - 9));
  });
  const [best, rest] = [colour("accent"), colour("bar")];
  plot(box, [
    {
      type: "bar", orientation: "h", x: entries.map((entry) => entry.value), y, width: 0.32,
      error_x: whiskers(entries), customdata: shown.map(([id]) => id),
      hovertext: entries.map(hoverText), hoverinfo: "text",
      marker: {
        color: shown.map(([, place]) => (place === 1 && bars.length > 1 ? best : rest)), cornerradius: 2,
        pattern: { shape: entries.map((entry) => (entry.throttled ? "/" : "")), solidity: 0.55, size: 6 },
      },
    },
    {
      mode: "markers", x: trials, y: trials.map(() => 0), hoverinfo: "x",
      marker: { color: colour("card"), size: 7, line: { color: colour("ink"), width: 1.2 } },
    },
    above(left, "middle right", names),
    above(right, "middle left", entries.map((entry) => `<b>${number(entry.value)}</b>`)),
  ], {
    height: 20 + 40 * Math.max(1, shown.length), showlegend: false, margin: { l: 1, r: 1, t: 8, b: 0 },
    xaxis: { visible: false, range: [left, right], fixedrange: true },
    yaxis: { visible: false, range: [shown.length - 0.65, -0.75], fixedrange: true },
  });
  box.parentNode.querySelector(".link")?.remove();
  if (shown.length < matching.length) {
    const onclick = () => { box.dataset.everyBar = "yes"; draw(box); };
    box.after(element("button", { className: "link more", onclick }, `Show all ${matching.length}`));
  }
}

function sweepChart(box, sweep) {
  (sweep.numeric ? curvesChart : settingsChart)(box, sweep, data.columns[sweep.column]);
}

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

function valueChart(box, { column, costUnit, points }) {
  const mostCost = Math.max(...points.map((point) => point[1]));
  const mostValue = Math.max(...points.map(([id]) => data.entries[id].value));
  const taken = [];
  // Of names that would lie on each other, one is drawn; hovering tells the others.
  const hasRoom = (cost, value, above) => {
    const [x, y] = [(cost / mostCost) * box.clientWidth * 0.7, (value / mostValue) * 170 + (above ? 14 : -14)];
    return !taken.some(([a, b]) => Math.abs(a - x) < 80 && Math.abs(b - y) < 14) && taken.push([x, y]);
  };
  const trace = (name, best, more) => {
    const chosen = points.filter((point) => point[2] === best).sort((a, b) => a[1] - b[1]);
    const entries = chosen.map(([id]) => data.entries[id]);
    const named = (best ? chosen : points).length <= 8;
    return {
      name, x: chosen.map(([, cost]) => cost), y: entries.map((entry) => entry.value),
      text: entries.map((entry, i) => (named && hasRoom(chosen[i][1], entry.value, best) ? label(shorten(data.rows[entry.row].name, 22)) : "")),
      customdata: chosen.map(([id]) => id), hovertext: entries.map(hoverText), hoverinfo: "text",
      cliponaxis: false, ...more,
    };
  };
  const accent = colour("accent");
  const bestTrades = trace("best trade-offs", true, {
    mode: "lines+markers+text", textposition: "top center",
    marker: { color: accent, size: 11, symbol: "diamond" }, line: { color: accent, width: 1, dash: "dot" },
  });
  plot(box, [
    trace("others", false, { mode: "markers+text", textposition: "bottom center", marker: { color: colour("bar"), size: 9 } }),
    bestTrades,
  ], {
    showlegend: true,
    xaxis: axis(costUnit, { range: [0, mostCost * 1.18] }),
    yaxis: axis(data.columns[column].unit, { range: [0, mostValue * 1.18] }),
  });
}

function historyChart(box, lines) {
  const severalRows = new Set(lines.map((line) => data.entries[line.entry].row)).size > 1;
  const traces = lines.map((line, i) => {
    const entry = data.entries[line.entry];
    const column = data.columns[entry.column];
    const name = label(severalRows ? `${column.title}, ${data.rows[entry.row].name}` : column.title);
    return {
      name, mode: "lines+markers", x: line.t.map((seconds) => new Date(seconds * 1000)),
      y: line.y.map((value) => speedup(column, value, line.usual)),
      hovertext: line.y.map((value) => `${name}<br>${number(value)} ${label(column.unit)}`), hoverinfo: "x+text",
      line: { width: 1.5 }, marker: { color: seriesColour(i), symbol: seriesSymbol(i), size: 6 },
    };
  });
  plot(box, traces, {
    height: 340, showlegend: true, xaxis: axis("", { type: "date" }),
    yaxis: axis("", { tickformat: ".0%", autorangeoptions: { include: [0.9, 1.1] } }),
  });
}

function fleetChart(box, { hosts, days, percent, trouble }) {
  const y = hosts.map((_, i) => i);
  plot(box, [
    {
      type: "heatmap", x: days, y, z: percent, zmin: 75, zmax: 125, xgap: 1, ygap: 1, hoverongaps: false,
      text: hosts.map((host) => days.map(() => label(host))), hovertemplate: "%{text}, %{x}: %{z} %<extra></extra>",
      colorscale: [[0, colour("series-4")], [0.44, colour("line")], [0.56, colour("line")], [1, colour("series-0")]],
      colorbar: { thickness: 8, lenmode: "pixels", len: 120, y: 1, yanchor: "top", outlinewidth: 0, ticksuffix: " %" },
    },
    {
      mode: "markers", x: trouble.map(([, day]) => days[day]), y: trouble.map(([host]) => host),
      hovertext: trouble.map(([host, day, status]) => `${label(hosts[host])}, ${days[day]}: ${status}`), hoverinfo: "text",
      marker: { symbol: "x-thin", size: 7, line: { color: colour("ink"), width: 1.5 } },
    },
  ], {
    height: Math.max(150, 50 + hosts.length * (hosts.length > 40 ? 15 : 22)), showlegend: false,
    xaxis: axis("", { type: "date", side: "top", showgrid: false, tickformat: "%b %-d", dtick: 864e5 * Math.ceil((days.length * 90) / box.clientWidth) }),
    yaxis: axis("", {
      tickvals: y, ticktext: hosts.map((host) => label(shorten(host, 20))),
      range: [hosts.length - 0.5, -0.5], showgrid: false, zeroline: false,
    }),
  });
}
