// The scripts are joined into one module. This one: data in, text and elements out.

async function unpack(id) {
  const packed = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(packed.length).map((_, i) => packed.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const data = JSON.parse(await unpack("data"));
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Strings become text nodes, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// These two agree with orchestrator/report/wording.py.
function number(value, digits = 4) {
  const [size, suffix] = [[1e12, " T"], [1e9, " G"], [1e6, " M"]].find(([n]) => Math.abs(value) >= n) ?? [1, ""];
  const whole = size === 1 && Math.abs(value) >= 999.5;
  const format = whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return (value / size).toLocaleString("en-US", format) + suffix;
}

const times = (ratio) => (ratio >= 0.1 && ratio < 10 ? ratio.toFixed(2) : number(ratio, 3)) + "×";

function speedup(column, value, baseline) {
  if (!(value > 0 && baseline > 0)) return null;
  return column.higher ? value / baseline : baseline / value;
}

// Plotly reads tags and %{fields} in its labels.
const label = (text) => String(text).replace(/[&<>%$]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const shorten = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
