"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

const READABLE = 0.8; // the least scale at which a picture opens
const PAN = 60;
const DRAG = 4; // pixels that make a press a drag, and not a click
const IN_SIGHT = 60; // pixels of a picture that cannot be moved out of its frame

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
// For a picture that leaves `spare` pixels of its frame free: a place that shows no more blank than it must.
const within = (at, spare) => clamp(at, Math.min(spare, 0), Math.max(spare, 0));

class Canvas {
  constructor(element) {
    this.element = element;
    this.svg = element.querySelector("svg");
    this.scale = 0; // until it is first shown
    element.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => event.pointerType === "touch" || this.drag(event));
    for (const name of ["touchstart", "touchend"]) element.addEventListener(name, (event) => (this.held = this.grip(event)));
    element.addEventListener("touchmove", (event) => this.touch(event), { passive: false });
  }

  size(scale = this.scale) {
    return [this.svg.width.baseVal.value * scale, this.svg.height.baseVal.value * scale];
  }

  place(x, y, scale = this.scale) {
    const [w, h] = this.size(scale);
    x = clamp(x, IN_SIGHT - w, this.element.clientWidth - IN_SIGHT);
    y = clamp(y, IN_SIGHT - h, this.element.clientHeight - IN_SIGHT);
    Object.assign(this, { x, y, scale });
    this.svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  fit(least = 0) {
    const { clientWidth: width, clientHeight: height } = this.element;
    const [w, h] = this.size(1);
    const whole = Math.min(width / w, height / h, 1.1);
    const scale = whole > least * 0.7 ? whole : Math.min(least, Math.max(width / w, least * 0.7));
    this.place((width - w * scale) / 2, Math.max(0, (height - h * scale) / 2), scale);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const ratio = clamp(this.scale * factor, 0.01, 8) / this.scale;
    this.place(x - (x - this.x) * ratio, y - (y - this.y) * ratio, this.scale * ratio);
  }

  reveal(target) {
    const [box, frame] = [target.getBoundingClientRect(), this.element.getBoundingClientRect()];
    const shift = (low, high) =>
      box[low] >= frame[low] && box[high] <= frame[high]
        ? 0
        : Math.max((frame[low] + frame[high] - box[low] - box[high]) / 2, frame[low] - box[low]);
    const whole = this.svg.getBoundingClientRect();
    const [dx, dy] = [shift("left", "right"), shift("top", "bottom")];
    if (dx || dy) this.place(within(this.x + dx, frame.width - whole.width), within(this.y + dy, frame.height - whole.height));
  }

  key(key) {
    const way = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[key];
    if (way) this.place(this.x + way[0] * PAN, this.y + way[1] * PAN);
    else if (factor) this.zoom(factor);
    else if (key === "0") this.fit();
    else return false;
    return true;
  }

  wheel(event) {
    event.preventDefault();
    const frame = this.element.getBoundingClientRect();
    this.zoom(Math.exp(-event.deltaY / (event.deltaMode ? 15 : 500)), event.clientX - frame.left, event.clientY - frame.top);
  }

  // Where the fingers are, and how far apart.
  grip({ touches: [first, second = first] }) {
    if (!first) return undefined;
    const frame = this.element.getBoundingClientRect();
    return {
      x: (first.clientX + second.clientX) / 2 - frame.left,
      y: (first.clientY + second.clientY) / 2 - frame.top,
      spread: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY),
    };
  }

  // Two fingers zoom. One scrolls the picture as far as it has more to show, and otherwise the page.
  touch(event) {
    const [before, now] = [this.held, (this.held = this.grip(event))];
    if (!event.cancelable) return; // the page is scrolling
    const [dx, dy, [w, h]] = [now.x - before.x, now.y - before.y, this.size()];
    if (now.spread && before.spread) {
      this.place(this.x + dx, this.y + dy);
      this.zoom(now.spread / before.spread, now.x, now.y);
    } else {
      const moved = (at, by, spare) => clamp(at + by, Math.min(at, spare), Math.max(at, 0));
      const [x, y] = [moved(this.x, dx, this.element.clientWidth - w), moved(this.y, dy, this.element.clientHeight - h)];
      if (Math.abs(dy) > Math.abs(dx) && y === this.y) return;
      this.place(x, y);
    }
    event.preventDefault();
  }

  drag(start) {
    const [x, y, ended] = [this.x, this.y, new AbortController()];
    const move = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (Math.hypot(dx, dy) > DRAG) this.element.setPointerCapture(event.pointerId); // which also takes the click
      if (this.element.hasPointerCapture(event.pointerId)) this.place(x + dx, y + dy);
    };
    addEventListener("pointermove", move, { signal: ended.signal });
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => ended.abort(), { signal: ended.signal });
  }
}

const canvases = new Map(all(".canvas").map((element) => [element.id, new Canvas(element)]));
const sections = new Map(all("#details > section").map((section) => [section.id.replace("step-", ""), section]));
let canvas, chosen, matches = [];

function showView(id) {
  for (const view of all(".view")) view.hidden = view.id !== id;
  for (const button of all("[data-view]")) button.setAttribute("aria-pressed", button.dataset.view === id);
  canvas = canvases.get(id);
  if (canvas && !canvas.scale) canvas.fit(READABLE);
  revealChosen();
}

function choose(step) {
  chosen = step;
  for (const [number, section] of sections) section.hidden = number !== step;
  for (const element of all("[data-step]")) element.classList.toggle("chosen", element.dataset.step === step);
  for (const button of all("#list button")) button.setAttribute("aria-pressed", button.closest("tr").dataset.step === step);
  byId("details").scrollTop = 0;
  const [list, row] = [byId("list"), byId("list").querySelector(".chosen")];
  const [top, bottom] = [row.offsetTop - 2 * row.offsetHeight, row.offsetTop + 2 * row.offsetHeight - list.clientHeight];
  list.scrollTop = Math.max(Math.min(list.scrollTop, top), bottom);
}

function revealChosen() {
  const target = canvas?.svg.querySelector(".chosen");
  if (target) canvas.reveal(target);
}

// On a narrow page they lie below the picture.
function revealDetails() {
  const { top } = byId("details").getBoundingClientRect();
  if (top < 0 || top > innerHeight * 0.6) scrollBy(0, top - innerHeight * 0.4);
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  // A number counts whole, so that job.py:4 is not found in job.py:42.
  const pattern = new RegExp(wanted.replace(/\W/g, "\\$&").replace(/^\d/, "(?<!\\d)$&").replace(/\d$/, "$&(?!\\d)"));
  const has = (section) => pattern.test(section.querySelector(".searched").textContent.toLowerCase());
  matches = [...sections.keys()].filter((step) => has(sections.get(step)));
  for (const element of all("[data-step]")) element.classList.toggle("missed", !matches.includes(element.dataset.step));
  byId("found").value = wanted && `${matches.length} found`;
}

function chooseNext(steps, by) {
  if (!steps.length) return;
  const place = steps.indexOf(chosen);
  choose(steps.at(place < 0 ? 0 : (place + by) % steps.length));
  revealChosen();
}

// Up and down are left to a page that scrolls, unless the picture has the focus.
function isForPicture(target, isVertical) {
  const pageScrolls = document.documentElement.scrollHeight > innerHeight;
  return target.matches(".canvas") || !(target.closest("aside") || (isVertical && pageScrolls));
}

// Graphviz can give an element a class, and nothing more.
for (const element of all(".canvas [class*='step-']")) {
  element.dataset.step = element.getAttribute("class").match(/step-(\d+)/)[1];
}
for (const title of all(".canvas title")) title.remove(); // Graphviz's own names

document.addEventListener("click", ({ target }) => {
  const { step, view, key } = target.closest("[data-step], [data-view], [data-key]")?.dataset ?? {};
  if (view) showView(view);
  if (key) canvas?.key(key);
  if (step) choose(step);
  if (step && !target.closest(".canvas")) revealChosen();
  if (step) revealDetails();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const by = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (target === byId("search")) {
    if (key === "Enter") chooseNext(matches, event.shiftKey ? -1 : 1);
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "/") {
    byId("search").focus();
    byId("search").select();
  } else if (by && target.matches("#list button")) {
    chosen = target.closest("tr").dataset.step;
    chooseNext([...sections.keys()], by);
    byId("list").querySelector(".chosen button").focus();
  } else if (!isForPicture(target, by) || !canvas?.key(key)) return;
  event.preventDefault();
});

byId("search").addEventListener("input", search);
if (sections.size) choose(document.querySelector("main").dataset.heaviest);
search();
showView("steps");
