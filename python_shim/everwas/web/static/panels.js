// Each panel is fetched by itself, so that a slow one holds up no other.
async function load(panel) {
  try {
    const response = await fetch(panel.dataset.panel, { headers: { "X-Panel": "1" } });
    panel.innerHTML = await response.text();
  } catch {
    panel.textContent = "everwas serve has stopped. Start it again, and open the address that it prints.";
  }
  showWhatMatters(panel);
  panel.removeAttribute("aria-busy");
}

// On a narrow screen a picture would otherwise open on the empty small hours, or on an empty January.
function showWhatMatters(panel) {
  const mark = panel.querySelector(".hit") ?? panel.querySelector(".lane rect, .calendar rect:not(.shade0)");
  const frame = mark?.closest(".scroll");
  if (frame) frame.scrollLeft = mark.getBoundingClientRect().left - frame.getBoundingClientRect().left - 40;
}

function pointAt(mark) {
  for (const earlier of document.querySelectorAll(".pointed")) earlier.classList.remove("pointed");
  mark.classList.add("pointed");
  document.querySelector(".readout").textContent = mark.textContent;
}

// The database is on this machine, so more questions at once than it has cores would only slow the first ones.
const waiting = [...document.querySelectorAll("[data-panel]")];
for (let lane = 0; lane < Math.max(2, navigator.hardwareConcurrency || 0); lane++) {
  (async () => {
    while (waiting.length) await load(waiting.shift());
  })();
}

document.addEventListener("pointerover", ({ target }) => {
  if (target.matches(".lane rect")) pointAt(target);
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  if (step && event.target.matches(".lane")) {
    const pointed = event.target.querySelector(".pointed");
    pointAt(pointed ? pointed[step] ?? pointed : event.target.firstElementChild);
    event.preventDefault();
  }
});
