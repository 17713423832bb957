let followedFinding = null; // the line, if any, and the date of the finding whose link led here

// The times are those of the page's text. Given as a Date, they would be drawn in the viewer's zone.
const clockText = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
const DAY_SECONDS = 86400;

// A table's day without a time comes as its midnight. Such days get no ticks between them.
function timeAxis(times, width) {
  if (times.some((seconds) => seconds % DAY_SECONDS)) return axis("", { type: "date" });
  const span = times.reduce((a, b) => Math.max(a, b), 0) - times.reduce((a, b) => Math.min(a, b), Infinity);
  return axis("", { type: "date", ...(span / DAY_SECONDS < width / 70 && { dtick: DAY_SECONDS * 1000, tickformat: "%b %-d<br>%Y" }) });
}

// Scores are drawn as shares of their usual level, and a further metric in its own unit.
CHARTS.history = (box, everyLine) => {
  const metric = data.metrics[document.getElementById("history-metric")?.value];
  const lines = everyLine.filter((line) => data.metrics[line.metric] === metric);
  const title = document.getElementById("history-title");
  [title.hidden, title.previousSibling.hidden] = [!metric, Boolean(metric)];
  if (metric) {
    const direction = metric.higher === null ? "" : `${metric.higher ? "higher" : "lower"} is better`;
    title.replaceChildren(`${metric.name} over time `, element("small", {}, lines.length ? direction : "this host has no history of it"));
  }
  const severalRows = new Set(lines.map((line) => data.entries[line.entry].row)).size > 1;
  const picked = followedFinding?.line;
  const gaps = [];
  const traces = lines.map((line) => {
    const entry = data.entries[line.entry];
    const column = data.columns[entry.column];
    const name = label(severalRows ? `${column.title}, ${data.rows[entry.row].name}` : column.title);
    const [isPicked, isDimmed] = [line === picked, picked && line !== picked];
    const hovertext = line.y.map((value, at) => [
      name,
      clockText(line.t[at]).slice(0, line.t[at] % DAY_SECONDS ? 16 : 10),
      value !== null && `${number(value)} ${label((metric ?? column).unit)}`,
      line.notes[at] && wrapped(label(shorten(line.notes[at], 300)), 50),
    ].filter(Boolean).join("<br>"));
    gaps.push(...line.gaps.map((at) => ({ x: clockText(line.t[at]), text: hovertext[at], color: seriesColour(line.look) })));
    return {
      name: isPicked ? `<b>${name}</b>` : name, opacity: isDimmed ? 0.25 : 1, zorder: isPicked ? 1 : 0,
      mode: "lines+markers", x: line.t.map(clockText),
      y: metric ? line.y : line.y.map((value) => speedup(column, value, line.usual)),
      error_y: metric ? whiskers(line.y.map((value, at) => ({ value, low: line.low[at], high: line.high[at] }))) : { visible: false },
      hovertext, hoverinfo: "text",
      line: { width: isPicked ? 3 : 1.5 }, marker: { color: seriesColour(line.look), symbol: seriesSymbol(line.look), size: 6 },
    };
  });
  // They lie along the foot of the chart, on an axis of their own, as they have no value.
  if (gaps.length) traces.push({
    name: "no result", mode: "markers", yaxis: "y2", x: gaps.map(({ x }) => x), y: gaps.map(() => 0.03),
    hovertext: gaps.map(({ text }) => text), hoverinfo: "text",
    marker: { symbol: "x", size: 9, color: gaps.map(({ color }) => color) },
  });
  // A finding may be older than all that --since shows.
  const since = lines.some((line) => line.t[0] <= followedFinding?.since) && clockText(followedFinding.since);
  const start = { type: "line", x0: since, x1: since, yref: "paper", y0: 0, y1: 1, line: { color: colour("muted"), width: 1, dash: "dot" } };
  plot(box, traces, {
    shapes: since ? [start] : [],
    height: 340, showlegend: true, xaxis: timeAxis(lines.flatMap((line) => line.t), box.clientWidth),
    yaxis2: { overlaying: "y", visible: false, range: [0, 1], fixedrange: true },
    yaxis: metric ? axis(metric.unit, { rangemode: "tozero" }) : axis("", { tickformat: ".0%", autorangeoptions: { include: [0.9, 1.1] } }),
  });
};

function drawHistory(finding = null) {
  const [box] = all("[data-chart=history]");
  followedFinding = finding;
  box.dataset.index = document.getElementById("history-host").selectedIndex;
  draw(box);
}

for (const select of all("#history select")) select.onchange = () => drawHistory();

for (const link of all("a[data-history]")) {
  link.href = "#over-time"; // without scripts that card is hidden, and the link goes to its section
  link.onclick = () => {
    const line = data.history[link.dataset.history][link.dataset.line];
    const metrics = document.getElementById("history-metric");
    if (metrics) metrics.value = line?.metric ?? "";
    document.getElementById("history-host").selectedIndex = link.dataset.history;
    drawHistory({ line, since: Number(link.dataset.since) });
  };
}
