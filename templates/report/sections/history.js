CHARTS.history = (box, lines) => {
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
};

document.getElementById("history-host")?.addEventListener("change", ({ target }) => {
  const [box] = all("[data-chart=history]");
  box.dataset.index = target.selectedIndex;
  draw(box);
});
