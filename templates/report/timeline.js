// One entry's charts: its trials end to end with a panel per sensor, and where a step's time goes.

function timelineChart(box, timeline) {
  const lines = new Map();
  const [shapes, annotations] = [[], []];
  const heading = (text, more) => annotations.push({ text, showarrow: false, xanchor: "left", yanchor: "bottom", ...more });
  const upright = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  let start = 0;
  for (const trial of timeline) {
    for (const [panel, device, offsets, readings] of trial.lines) {
      const key = `${panel} ${device}`;
      if (!lines.has(key)) lines.set(key, { panel, device, x: [], y: [] });
      lines.get(key).x.push(...offsets.map((offset) => start + offset / 1000), null);
      lines.get(key).y.push(...readings, null);
    }
    for (const [from, to] of trial.throttled) {
      const shade = { fillcolor: colour("series-4"), opacity: 0.16, line: { width: 0 } };
      shapes.push({ type: "rect", x0: start + from / 1000, x1: start + to / 1000, ...upright, ...shade });
    }
    if (start) shapes.push({ type: "line", x0: start, x1: start, ...upright, line: { color: colour("muted"), width: 1, dash: "dot" } });
    heading(`${start ? "" : "trial "}${trial.trial}`, { x: start, yref: "paper", y: 1 });
    start += trial.ms / 1000 || 1;
  }
  const panels = data.panels.filter(({ name }) => [...lines.values()].some((line) => line.panel === name));
  const devices = [...new Set([...lines.values()].map((line) => line.device))].filter(Boolean);
  const yAxes = new Map(panels.map(({ name }, i) => [name, i ? i + 1 : ""]));
  const layout = {
    height: 90 + 105 * panels.length, shapes, annotations, hovermode: "x", margin: { l: 4, r: 4, t: 22, b: 4 },
    showlegend: devices.length > 1, legend: { orientation: "h", x: 1, xanchor: "right", y: 1.04, yanchor: "bottom" },
    xaxis: axis("seconds", { anchor: `y${yAxes.get(panels.at(-1).name)}`, range: [0, start], showgrid: false, zeroline: false }),
  };
  panels.forEach(({ name, title, unit }, i) => {
    const top = 1 - (i + 0.24) / panels.length;
    const rangemode = unit === "°C" ? "normal" : "tozero";
    layout[`yaxis${yAxes.get(name)}`] = axis("", { domain: [Math.max(0, 1 - (i + 0.96) / panels.length), top], nticks: 4, rangemode, ...(unit === "%" && { range: [0, 105] }) });
    heading(`<b>${title}, ${unit}</b>`, { xref: "paper", x: 0, yref: "paper", y: top, font: { color: colour("ink") } });
  });
  const inLegend = new Set([""]);
  plot(box, [...lines.values()].map(({ panel, device, x, y }) => {
    const showlegend = !inLegend.has(device);
    inLegend.add(device);
    return {
      x, y, name: label(device), legendgroup: device, showlegend, yaxis: `y${yAxes.get(panel)}`,
      mode: x.length < 12 * timeline.length ? "lines+markers" : "lines", marker: { size: 4 },
      line: { width: 1.5, color: device ? seriesColour(devices.indexOf(device)) : colour("ink") },
    };
  }), layout);
}

function phasesChart(box, { phases }) {
  const total = phases.reduce((sum, [, seconds]) => sum + seconds, 0) || 1;
  plot(box, [{
    type: "bar", orientation: "h", x: phases.map(([, seconds]) => seconds), y: phases.map(([name]) => label(name)),
    text: phases.map(([, seconds]) => `${number(seconds * 1000, 3)} ms (${Math.round((100 * seconds) / total)} %)`),
    textposition: "outside", cliponaxis: false, marker: { color: colour("accent") }, hoverinfo: "skip",
  }], {
    height: 20 + 24 * phases.length, margin: { l: 4, r: 110, t: 8, b: 4 }, bargap: 0.4, xaxis: { visible: false },
    yaxis: axis("", { type: "category", autorange: "reversed", ticklabelstandoff: 6, showgrid: false }),
  });
}
