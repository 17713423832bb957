CHARTS.value = (box, { column, costUnit, points }) => {
  const mostCost = Math.max(...points.map((point) => point[1]));
  const mostValue = Math.max(...points.map(([id]) => data.entries[id].value));
  // In pixels, near enough: the size of the plot, and each marker and name as [x, y, half its width].
  const [width, height] = [box.clientWidth - 70, 210];
  const at = ([id, cost]) => [(cost / (mostCost * 1.18)) * width, (data.entries[id].value / (mostValue * 1.18)) * height];
  const taken = points.map((point) => [...at(point), 6]);
  // A name goes on the first side of its point that is free. Without one it is left to hovering.
  const placed = (point) => {
    const name = shorten(data.rows[data.entries[point[0]].row].name, 22);
    const [[x, y], half] = [at(point), name.length * 3.5];
    const rises = Object.entries(point[2] ? { top: 15, bottom: -15, middle: 0 } : { bottom: -15, top: 15, middle: 0 });
    const shifts = Object.entries({ center: 0, left: -half - 8, right: half + 8 });
    for (const [level, rise] of rises) {
      for (const [side, shift] of shifts) {
        const [across, up] = [x + shift, y + rise];
        const isClear = taken.every(([a, b, theirs]) => Math.abs(a - across) > half + theirs || Math.abs(b - up) >= 14);
        if (!isClear || across < half || across + half > width || up < 7) continue;
        taken.push([across, up, half]);
        return { text: label(name), position: `${level} ${side}` };
      }
    }
    return null;
  };
  const trace = (name, best, more) => {
    const chosen = points.filter((point) => point[2] === best).sort((a, b) => a[1] - b[1]);
    const entries = chosen.map(([id]) => data.entries[id]);
    const names = chosen.map((point) => ((best ? chosen : points).length <= 8 ? placed(point) : null));
    return {
      name, x: chosen.map(([, cost]) => cost), y: entries.map((entry) => entry.value),
      text: names.map((each) => each?.text ?? ""),
      customdata: chosen.map(([id]) => id), hovertext: entries.map(hoverText), hoverinfo: "text",
      textposition: names.map((each) => each?.position ?? "top center"),
      cliponaxis: false, ...more,
    };
  };
  const accent = colour("accent");
  const bestTrades = trace("fastest up to its cost", true, {
    mode: "lines+markers+text",
    marker: { color: accent, size: 11, symbol: "diamond" }, line: { color: accent, width: 1, dash: "dot" },
  });
  plot(box, [
    trace("others", false, { mode: "markers+text", marker: { color: colour("bar"), size: 9 } }),
    bestTrades,
  ], {
    showlegend: true,
    xaxis: axis(costUnit, { range: [0, mostCost * 1.18] }),
    yaxis: axis(data.columns[column].unit, { range: [0, mostValue * 1.18] }),
  });
};
