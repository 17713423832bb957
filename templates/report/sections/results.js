// The results tables: the baseline switch, sorting and the filter.

const filteredOut = new Set(); // row ids
const entryIn = (cell) => data.entries[cell.querySelector("[data-entry]")?.dataset.entry];

function showSpeedups(card) {
  const ids = data.baselines[card.dataset.table][card.querySelector("select").selectedIndex];
  const baselines = new Map(ids.map((id) => [data.entries[id].column, data.entries[id]]));
  for (const slot of all("td > em", card)) {
    const entry = entryIn(slot.parentNode);
    const base = baselines.get(entry.column);
    const ratio = base && speedup(data.columns[entry.column], entry.value, base.value);
    const overlap = ratio && base !== entry && (base.low !== null || entry.low !== null)
      && (entry.low ?? entry.value) <= (base.high ?? base.value) && (base.low ?? base.value) <= (entry.high ?? entry.value);
    slot.textContent = ratio ? times(ratio) : "";
    slot.className = overlap ? "unsure" : "";
    slot.title = overlap ? "Its interval overlaps the baseline's" : "";
  }
}

// The first click puts the best on top. Rows without a value stay at the end either way.
function sortBy(header) {
  const column = data.columns[header.dataset.column];
  const ascending = header.ariaSort ? header.ariaSort === "descending" : !column?.higher;
  const body = header.closest("table").tBodies[0];
  const key = (row) => (column ? entryIn(row.cells[header.cellIndex])?.value ?? null : Number(row.dataset.row));
  const keyed = [...body.rows].map((row) => [key(row), row]);
  keyed.sort(([a], [b]) => (a === null) - (b === null) || (ascending ? a - b : b - a));
  body.append(...keyed.map(([, row]) => row));
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = ascending ? "ascending" : "descending";
}

function filterRows(text) {
  const words = text.toLowerCase().split(/\s+/);
  filteredOut.clear();
  data.rows.forEach((_, id) => filteredOut.add(id));
  for (const row of all("[data-row]")) {
    const searched = all("th, .who, .badge", row).map((part) => part.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => searched.includes(word));
    if (!row.hidden) filteredOut.delete(Number(row.dataset.row));
  }
  for (const card of all(".results")) card.hidden = !card.querySelector("[data-row]:not([hidden])");
  document.getElementById("no-match").hidden = filteredOut.size < data.rows.length;
  for (const box of all("[data-chart=ranking]")) {
    box.parentNode.hidden = data.ranking[box.dataset.index].bars.every(([id]) => filteredOut.has(data.entries[id].row));
  }
  drawWhenSeen("[data-chart=ranking]");
}

for (const button of all(".matrix thead button")) button.onclick = () => sortBy(button.parentNode);

for (const select of all(".results select")) {
  select.onchange = () => showSpeedups(select.closest(".results"));
  select.onchange();
}

document.getElementById("filter")?.addEventListener("input", ({ target }) => filterRows(target.value));
