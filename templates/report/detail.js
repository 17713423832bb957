// The dialog that shows everything about one entry.

function openDetail(id) {
  const entry = data.entries[id];
  const [row, column] = [data.rows[entry.row], data.columns[entry.column]];
  const part = (title, ...content) => element("div", {}, element("h3", {}, title), ...content);
  const remark = (tone, name, text) => element("p", { className: `remark ${tone}` }, element("b", {}, name), ...withCode(text ? `: ${text}` : ""));
  const chart = (kind) => {
    const box = element("div");
    Object.assign(box.dataset, { chart: kind, index: id });
    return box;
  };
  const fact = ([name, text]) => element("div", { className: text.length > 36 ? "long" : "" },
    element("dt", {}, name), element("dd", {}, text));
  const shaded = data.timeline[id].some((trial) => trial.throttled.length) && " Shaded spans were throttled.";
  const [dialog, body] = [document.getElementById("detail"), document.getElementById("detail-body")];
  for (const old of all(".js-plotly-plot", body)) Plotly.purge(old);
  body.replaceChildren(element("div", {},
    element("h2", { id: "detail-title" }, `${column.title} on ${row.name}`),
    element("small", {}, hardwareOf(entry)),
    entry.value === null
      ? remark("bad", entry.status, entry.reason)
      : element("p", { className: "score" }, valueText(entry)),
    ...entry.notes.map(([name, text]) => remark("warn", name, text)),
    whyPart(id),
    entry.metrics && part("Further metrics", metricsTable(entry.metrics)),
    entry.log && part("End of the log", element("pre", {}, entry.log)),
    data.timeline[id].length && part("Timeline", element("small", {}, "Trials are laid end to end.", shaded), chart("timeline")),
    entry.nodes && part("Nodes", table(["Node", "Hardware", "Step, without waiting"], entry.nodes)),
    entry.phases.length && part("Where a step's time goes", chart("phases")),
    entry.trials.length && part("Trials", trialsTable(entry, column)),
    part("Facts", element("dl", { className: "facts" }, ...entry.facts.map(fact))),
    entry.reproduce && part("Measure it again", element("pre", {}, entry.reproduce)),
  ));
  showDialog(id);
  dialog.scrollTop = 0;
  all("[data-chart]", body).forEach(draw);
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((text) => element(tag, {}, String(text))));
  const body = element("tbody", {}, ...rows.map((row) => line("td", row)));
  return element("div", { className: "wide" }, element("table", {}, element("thead", {}, line("th", headings)), body));
}

function metricsTable(metrics) {
  const rows = metrics.map(({ id, value, low, high }) => {
    const { name, unit, higher } = data.metrics[id];
    const better = higher === null ? "" : higher ? "higher" : "lower";
    return [name, `${number(value)} ${unit}`, low === null ? "" : `${number(low)} to ${number(high)}`, better];
  });
  return table(["Metric", "Value", "95 % interval", "Better"], rows);
}

function trialsTable({ trials, readings = [] }, column) {
  const rows = trials.map(([count, status, value, seconds, reason], i) => [
    count,
    value === null ? "" : number(value),
    ...readings.map(([, , values]) => number(values[i])),
    seconds === null ? "" : `${number(seconds)} s`,
    reason ? `${status}: ${reason}` : status,
  ]);
  const further = readings.map(([name, unit]) => metricTitle({ name, unit }));
  return table(["Trial", column.unit || column.metric, ...further, "Whole process", "Status"], rows);
}
