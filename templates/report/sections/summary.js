// The weights, and all that follows them: the answer, its ranking and the overall column of the results.
// For the weights that the page starts with, orchestrator/report/board.py words the same.

const contests = data.contests.map(({ fields, hosts, scope, priceNotes }, index) => {
  const card = document.querySelector(`[data-contest="${index}"]`);
  const unpack = (each) => ({ ...each, name: data.rows[each.row].name, parts: each.parts.map(unpackPart) });
  return {
    card,
    hosts,
    scope,
    priceNotes,
    fields: fields.map(({ entrants, workloads }) => ({ entrants: entrants.map(unpack), workloads })),
    form: card.querySelector("form"),
    header: document.querySelector(`[data-overall="${index}"]`),
    firstNotes: all(".notes li", card).map((note) => [...note.childNodes].map((part) => (part.tagName ? `\`${part.textContent}\`` : part.textContent)).join("")),
  };
});

const weightIn = (input) => Math.min(Math.max(input.valueAsNumber || 0, 0), Number(input.max));
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function rerank(contest) {
  const inputs = all("input", contest.card);
  contest.weights = contest.form ? inputs.map(weightIn) : [1];
  contest.isAsAtFirst = inputs.every((input) => (weightIn(input) > 0) === (input.defaultValue > 0));
  // The last field has the cases that the cards have in common.
  const isAmongCards = contest.fields[0].workloads.some(({ needsCard }, i) => needsCard && contest.weights[i] > 0);
  Object.assign(contest, contest.fields.at(isAmongCards ? -1 : 0));
  contest.ranking = rankBy(contest.entrants, contest.weights);
  contest.counted = contest.ranking.counted.map((i) => ({ ...contest.workloads[i], weight: contest.weights[i] }));
  // A score belongs only beside results that it is made of.
  contest.isOfTable = contest.counted.some(({ elsewhere }) => !elsewhere);
  contest.lineOf = new Map(contest.isOfTable ? contest.ranking.speed.placed.map((line) => [line.standing.row, line]) : []);
}

function basisOf({ counted, ranking: { speed, values, apart } }) {
  if (!counted.length) return "";
  const isEqual = counted.every(({ weight }) => weight === counted[0].weight);
  const names = listing(counted.map(({ name, weight }) => (isEqual ? name : `${name} (weight ${weight})`)), Infinity);
  const ranked = speed.placed.length;
  return `By ${names}${isEqual && counted.length > 1 ? ", weighted equally" : ""}.`
    + (apart.length ? ` That ranks ${ranked} of ${ranked + apart.length} machines. Not ranked: ${listing(apart.map(({ name }) => name))}.` : "")
    + ([speed, ...values].some(({ first }) => first.length > 4) ? " The ranking below marks all that share a first place." : "");
}

// Notes depend on which workloads count, and not on how much.
function notesOf({ isAsAtFirst, firstNotes, priceNotes, workloads, weights, counted, ranking }) {
  if (isAsAtFirst) return firstNotes;
  const leftOut = workloads.filter((_, i) => !weights[i]).map(({ name, leftOut }) => `${name} (${leftOut ?? "weight 0"})`);
  const quick = counted.filter((each) => each.quick).map(({ name }) => name);
  const single = ranking.speed.placed.filter(({ score }) => !score.hasInterval).map(({ standing }) => standing.name);
  const bare = single.length > 1 && single.length === ranking.speed.placed.length ? "any machine" : listing(single);
  return [
    leftOut.length && `Left out: ${listing(leftOut, Infinity)}.`,
    ...new Set(counted.flatMap(({ notes }) => notes)),
    quick.length && `Quick results count for ${listing(quick, Infinity)}. They use small sizes, so run every host without --quick before you decide.`,
    single.length && `No interval for ${bare}: a single trial or imported figure has none, so a small gap may be chance.`,
    ...priceNotes,
  ].filter(Boolean);
}

function standingRows({ card, ranking: { speed, values, counted } }) {
  const worths = values.map(({ placed }) => new Map(placed.map((item) => [item.standing, item])));
  const priced = ["buy", "rent"].map((use) => card.querySelector(`th.${use}`));
  const unsure = new Set(speed.notRuledOut);
  return speed.placed.map((line) => {
    const { standing } = line;
    const found = estimateOf(line.score, speed.placed[0].score.log);
    const badges = [counted.some((i) => standing.parts[i].throttled) && "throttled", unsure.has(line) && "not ruled out"];
    const settings = counted.map((i) => standing.settings[i]).filter(Boolean).join("; ");
    const bar = element("i", { className: found[1] ? "ranged" : "" });
    ["value", "low", "high"].forEach((name, i) => bar.style.setProperty(`--${name}`, 100 * Math.min(found[i] ?? found[0], 1.1)));
    const worthCell = (use, kind) => {
      const [worth, { placed }] = [worths[kind].get(standing), values[kind]];
      if (!worth) return element("td", { className: use }, element("small", {}, "no price"));
      return element("td", { className: worth.place === 1 && placed.length > 1 ? `${use} best` : use },
        element("b", {}, ratioText(Math.exp(worth.score.log - placed[0].score.log))), " ",
        element("small", {}, dollars(standing.prices[kind]) + (kind ? "/h" : "")));
    };
    return element("tr", { className: line.place === 1 ? "first" : "" },
      element("td", {}, `${line.shared ? "=" : ""}${line.place}`),
      element("th", { scope: "row" }, element("b", {}, standing.name), " ",
        ...badges.filter(Boolean).flatMap((word) => [element("span", { className: "badge warn" }, word), " "]),
        element("small", {}, data.rows[standing.row].hardware), " ", settings && element("small", { className: "settings" }, settings)),
      element("td", { className: "overall-score" },
        element("div", {}, bar, element("b", {}, ratioText(found[0])), " ", element("small", {}, intervalText(found)))),
      ...["buy", "rent"].map((use, kind) => priced[kind] && worthCell(use, kind)));
  });
}

function showAnswer(contest) {
  const { card, ranking, counted, workloads } = contest;
  const fill = (selector, ...children) => card.querySelector(selector).replaceChildren(...children);
  const showIf = (selector, isShown) => { card.querySelector(selector).hidden = !isShown; };
  const sentences = sentencesOf(ranking, workloads, contest.isAsAtFirst ? contest.scope : "overall");
  const none = counted.length ? "Fewer than two hosts have all of these workloads." : "No workload counts, so nothing is ranked.";
  const paragraphs = sentences.map(([subject, text]) => element("p", {}, element("b", {}, subject), ` ${text}`));
  fill(".headline", ...(paragraphs.length ? paragraphs : [element("p", {}, none)]));
  fill(".basis", basisOf(contest));
  showIf(".at-first", contest.isAsAtFirst);
  const rest = standingRows(contest);
  const top = rest.splice(0, data.mostLines);
  fill(".top tbody", ...top);
  showIf(".top", top.length);
  fill(".rest summary", `The other ${rest.length} of ${top.length + rest.length}`);
  fill(".rest tbody", ...rest);
  showIf(".rest", rest.length);
  fill(".apart summary", `${ranking.apart.length} not ranked`);
  const byLack = Map.groupBy(ranking.apart, ({ parts, missing }) => missing.map((i) => `${workloads[i].name} (${parts[i].missing})`).join(", "));
  fill(".apart ul", ...[...byLack].map(([lacks, some]) => element("li", {},
    element("b", {}, some.map(({ name }) => name).join(", ")), ` ${some.length > 1 ? "lack" : "lacks"} ${lacks}`)));
  const apart = card.querySelector(".apart");
  if (apart.hidden) apart.open = ranking.apart.length <= data.mostLines;
  showIf(".apart", ranking.apart.length);
  fill(".notes", ...notesOf(contest).map((note) => element("li", { className: "remark note" }, ...withCode(note))));
}

function showCommand({ form, counted, hosts }) {
  const named = counted.map(({ name, weight }) => (weight === 1 && !/[=,]/.test(name) ? name : `${name}=${weight}`)).join(",");
  const words = ["orch", "rank", ...(hosts?.length ? ["--hosts", hosts.join(",")] : []), "--workloads", named];
  Object.assign(form.querySelector(".command"), { textContent: words.map(shellWord).join(" "), hidden: !named || !hosts });
}

// Its speed-ups are against the baseline, if that is one ranked row.
function showOverallColumn({ header, lineOf, ranking: { speed, apart }, workloads, counted, isOfTable }) {
  const card = header.closest(".results");
  const chosen = data.baselines[card.dataset.table][card.querySelector("select")?.selectedIndex] ?? [];
  const rows = new Set(chosen.map((id) => data.entries[id].row));
  const base = rows.size === 1 && lineOf.get(...rows);
  const lacks = new Map(isOfTable ? apart.map(({ row, missing }) => [row, listing(missing.map((i) => workloads[i].name))]) : []);
  const others = counted.filter(({ elsewhere }) => elsewhere && isOfTable).map(({ name }) => name);
  header.querySelector("small").textContent = `the best has 1${others.length ? `; with ${listing(others)} from another table` : ""}`;
  for (const row of header.closest("table").tBodies[0].rows) {
    const [id, cell] = [Number(row.dataset.row), row.cells[header.cellIndex]];
    const line = lineOf.get(id);
    cell.classList.toggle("best", line?.place === 1 && speed.rest.length > 0);
    if (!line) {
      cell.replaceChildren(element("small", {}, lacks.has(id) ? `apart: lacks ${lacks.get(id)}` : "not ranked"));
      continue;
    }
    const found = estimateOf(line.score, speed.placed[0].score.log);
    const gain = element("span", {});
    if (base) {
      const [ratio, low, high] = estimateOf(scoreOver(line.score, base.score));
      const level = line !== base && (ratio < 1 ? whyLevel(line.score, base.score) : whyLevel(base.score, line.score));
      const said = level === "tie" ? "a tie" : level ? "not proven" : ratio < 1 ? "worse" : "better";
      Object.assign(gain, { textContent: times(ratio), className: level ? "unsure" : "" });
      if (low && line !== base) gain.title = `${times(low)} to ${times(high)}: ${said}`;
    }
    cell.replaceChildren(gain, element("b", {}, ratioText(found[0])), element("i", { style: `width:${100 * found[0]}%` }),
      element("small", {}, intervalText(found)));
  }
}

function followWeights(contest) {
  const { form, header } = contest;
  const top = form.getBoundingClientRect().top;
  rerank(contest);
  showAnswer(contest);
  showCommand(contest);
  const showColumn = () => {
    showOverallColumn(contest);
    if (header.ariaSort) sortBy(header, true);
  };
  // A large table takes a while to lay out, so it waits for a pause in the typing.
  clearTimeout(contest.waiting);
  if (header && contest.entrants.length > 100) contest.waiting = setTimeout(showColumn, 300);
  else if (header) showColumn();
  if (form.contains(document.activeElement)) scrollBy(0, form.getBoundingClientRect().top - top); // it stays under the finger
}

for (const contest of contests) {
  const { card, form, header } = contest;
  rerank(contest);
  if (header) showOverallColumn(contest);
  header?.closest(".results").querySelector("select")?.addEventListener("change", () => showOverallColumn(contest));
  if (!form) continue;
  showCommand(contest);
  const inputs = all("input", form);
  const setWeights = (weightOf) => {
    inputs.forEach((input, i) => { input.value = weightOf(input, i); });
    followWeights(contest);
  };
  form.oninput = () => followWeights(contest);
  form.onsubmit = () => false;
  form.onreset = () => setWeights((input) => input.defaultValue);
  card.onclick = ({ target: { dataset: { step, only }, parentNode } }) => {
    const stepped = (input) => Math.max(0, Number((weightIn(input) + Number(step)).toPrecision(12)));
    if (step) setWeights((input) => (input.parentNode === parentNode ? stepped(input) : input.value));
    if (only) setWeights((_, i) => only[i]);
  };
}
