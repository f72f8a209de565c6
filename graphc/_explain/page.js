"use strict";
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const canvas = one("#canvas");
const picture = () => one(".view:not([hidden]) svg");
const membersOf = (box) => box.dataset.nodes.split(" ");
const nameOf = (k) => one("#node-" + k).dataset.name;
const boxOf = (k) => picture().querySelector(`[data-nodes~="${k}"]`);
let scale = 1;
let selected = null;

function zoom(next) {
  const { width, height } = picture().viewBox.baseVal;
  const x = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
  const y = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
  scale = Math.min(3, Math.max(0.01, next));
  picture().setAttribute("width", width * scale);
  picture().setAttribute("height", height * scale);
  canvas.scrollTo(x * canvas.scrollWidth - canvas.clientWidth / 2, y * canvas.scrollHeight - canvas.clientHeight / 2);
}

function fittingScale() {
  const { width, height } = picture().viewBox.baseVal;
  return Math.min(1, (canvas.offsetWidth - 4) / width, (canvas.offsetHeight - 4) / height);
}

function centre(box) {
  const inner = box.getBoundingClientRect();
  const outer = canvas.getBoundingClientRect();
  canvas.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
}

// A large graph opens at a size that can be read, on the costliest fallback.
function start() {
  zoom(Math.max(fittingScale(), 0.75));
  centre(boxOf(selected ?? one("#overview [data-go]")?.dataset.go ?? 0));
}

function select(k) {
  selected = k;
  all(".selected").forEach((box) => box.classList.remove("selected"));
  all("aside > section").forEach((section) => (section.hidden = section.id !== (k === null ? "overview" : "node-" + k)));
  one("nav").hidden = k === null;
  if (k === null) return;
  const members = membersOf(boxOf(k));
  boxOf(k).classList.add("selected");
  one("#members").replaceChildren(...members.map((j) => new Option(nameOf(j), j, false, j === k)));
  one("#members").hidden = members.length === 1;
  one("aside").scrollTop = 0;
}

function go(k) {
  select(k);
  zoom(Math.max(scale, 0.75));
  centre(boxOf(k));
}

function activate(event) {
  const box = event.target.closest(".node");
  const link = event.target.closest("[data-go]");
  if (box) select(membersOf(box)[0]);
  else if (link) go(link.dataset.go);
}

const matches = (k) => nameOf(k).toLowerCase().includes(one("#find").value.toLowerCase());

document.addEventListener("click", activate);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter") activate(event);
  if (event.key === "Escape") select(null);
});
one("#find").addEventListener("input", () => {
  all(".node").forEach((box) => box.classList.toggle("faded", !membersOf(box).some(matches)));
});
one("#find").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const found = all("aside > section[data-name]").map((section) => section.id.slice(5)).filter(matches);
  if (found.length) go(found[(found.indexOf(selected) + 1) % found.length]);
});
one("#unfold").hidden = all(".view").length === 1;
one("#unfold input").addEventListener("change", () => {
  all(".view").forEach((view) => (view.hidden = !view.hidden));
  select(selected);
  start();
});
one("#members").addEventListener("change", (event) => select(event.target.value));
one("#back").addEventListener("click", () => select(null));
one("#smaller").addEventListener("click", () => zoom(scale / 1.3));
one("#larger").addEventListener("click", () => zoom(scale * 1.3));
one("#fit").addEventListener("click", () => zoom(fittingScale()));
one("#switch").addEventListener("click", (event) => {
  one("main").hidden = one("#tables").hidden;
  one("#tables").hidden = !one("main").hidden;
  event.target.textContent = one("main").hidden ? "Graph" : "Tables";
});
canvas.addEventListener("pointermove", (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") canvas.scrollBy(-event.movementX, -event.movementY);
});
start();
