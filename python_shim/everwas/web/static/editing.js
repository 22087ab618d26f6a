// Once a form changes, its preview no longer shows what the form says, and so must not be saved.
document.addEventListener("input", ({ target }) => {
  if (target.closest(".previewed")) document.querySelector(".preview")?.remove();
});

// A second click would save an assignment twice.
document.addEventListener("submit", ({ target, submitter }) => {
  if (target.matches(".post")) submitter.disabled = true;
});

// Dragging along a lane of the timeline fills in the form below it. A finger scrolls instead.
document.addEventListener("pointerdown", (down) => {
  const lane = down.target.closest("[data-stops] .lane");
  if (!lane || down.pointerType === "touch" || down.button !== 0) return;
  const stops = JSON.parse(lane.closest("[data-stops]").dataset.stops);
  const fields = document.querySelector(".previewed").elements;
  const shade = document.querySelector(".dragged");
  const last = stops.length - 1;

  function stopAt({ clientX }) {
    const { left, width } = lane.getBoundingClientRect();
    return Math.min(Math.max(Math.round((last * (clientX - left)) / width), 0), last);
  }

  function drag(move) {
    const [from, to] = [stopAt(down), stopAt(move)].sort((a, b) => a - b);
    if (from === to) return;
    [fields.from.value, fields.to.value] = [stops[from], stops[to]];
    if (fields.on) fields.on.value = lane.dataset.device;
    shade.setAttribute("x", `${(100 * from) / last}%`);
    shade.setAttribute("width", `${(100 * (to - from)) / last}%`);
  }

  lane.setPointerCapture(down.pointerId);
  lane.addEventListener("pointermove", drag);
  lane.addEventListener("lostpointercapture", () => lane.removeEventListener("pointermove", drag), { once: true });
});
