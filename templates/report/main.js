// Wires the page up.

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-entry]");
  if (opener) openDetail(opener.dataset.entry);
});

document.getElementById("theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  root.dataset.theme = dark ? "light" : "dark";
  drawWhenSeen();
};
prefersDark.onchange = () => drawWhenSeen();

let width = innerWidth;
addEventListener("resize", () => {
  if (width !== innerWidth) drawWhenSeen(); // a phone changes its height while it scrolls
  width = innerWidth;
});

// Paper gets every chart, in the light theme, at the width of a landscape page.
addEventListener("beforeprint", () => {
  root.classList.add("printing");
  for (const closed of all("details:not([open])")) {
    closed.open = true;
    addEventListener("afterprint", () => { closed.open = false; }, { once: true });
  }
  all("main [data-chart]").forEach(draw);
});
addEventListener("afterprint", () => {
  root.classList.remove("printing");
  drawWhenSeen();
});

root.classList.add("ready");
drawWhenSeen();
