// Builders of elements and charts. Strings become text nodes, so a key can never be markup.

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// patch gives a node new children, and keeps what is the same in them, so that a selection, the focus and a click outlast it.
export function patch(node, children) {
  const old = [...node.childNodes];
  children.map((child) => (child instanceof Node ? child : new Text(child))).forEach((child, i) => {
    const kept = old[i];
    if (!kept) node.append(child);
    else if (kept.nodeName !== child.nodeName) kept.replaceWith(child);
    else if (kept instanceof Text) kept.data === child.data || (kept.data = child.data);
    else {
      for (const { name } of [...kept.attributes]) if (!child.hasAttribute(name)) kept.removeAttribute(name);
      // The content policy forbids setting the attribute style.
      for (const { name, value } of child.attributes) name === "style" ? (kept.style.cssText = value) : kept.setAttribute(name, value);
      patch(kept, [...child.childNodes]);
    }
  });
  old.slice(children.length).forEach((child) => child.remove());
}

export const fill = (id, ...children) => patch(document.getElementById(id), children);

// fillCard hides the part's card, unless it is wanted.
export function fillCard(id, wanted, content) {
  document.getElementById(id).parentElement.hidden = !wanted;
  fill(id, ...(wanted ? content() : []));
}

export const empty = (text, tag = "p") => el(tag, "empty", text);

// Each column is a title, its cell's content, and its class: "text" unless it is a figure, and "wide" if it needs a phone's whole width.
export function table(columns, rows) {
  const cell = (row, [title, content, kind]) => {
    const td = el("td", kind, ...content(row));
    td.dataset.label = title;
    td.classList.toggle("zero", ["0", "–"].includes(td.textContent));
    return td;
  };
  return el("table", "",
    el("thead", "", el("tr", "", ...columns.map(([title, , kind]) => el("th", kind, title)))),
    el("tbody", "", ...rows.map((row) => el("tr", "", ...columns.map((column) => cell(row, column))))));
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function placed(node, side, share) {
  node.style[side] = `${100 * share}%`;
  return node;
}

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const figure = (n) => (n < 10 ? small : n < 1e6 ? plain : compact).format(n);
export const some = (n, noun) => `${figure(n)} ${noun}${figure(n) === "1" ? "" : "s"}`;
export const percent = (part, whole) => (whole > 0 ? `${+((100 * part) / whole).toFixed(1)}%` : "–");

function scaled(n, units) {
  const [size, name] = units.findLast(([size]) => n >= size) ?? units[0];
  return `${figure(n / size)} ${name}`;
}

export const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]);
export const duration = (s) => scaled(s, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

// bar takes pairs of a class and a share of the width.
export const bar = (parts) => el("div", "bar", ...parts.map(([name, share]) => placed(el("i", name), "width", share || 0)));

// roundUp gives a top for an axis whose half is a round number too.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= n);
}

// chart stacks bands, each a class and a value for every second. A budget above 0 is drawn as a line.
export function chart(title, bands, budget = 0) {
  const count = bands[0][1].length, seconds = Math.max(60, count);
  let floor = Array(count).fill(0);
  const stacked = bands.map(([name, values]) => ({ name, below: floor, above: (floor = floor.map((y, i) => y + values[i])) }));
  const top = roundUp(Math.max(1, budget, ...floor));
  const edge = (values) => values.map((y, i) => `${seconds - (count - 1 - i)},${top - y}`);
  const rule = (y, name) => shape("line", { class: name, x1: 0, x2: seconds, y1: top - y, y2: top - y });
  const ticks = [0, top / 2, top];

  const svg = shape("svg", { viewBox: `0 0 ${seconds} ${top}`, preserveAspectRatio: "none", role: "img", "aria-label": title },
    ...ticks.map((y) => rule(y, "")),
    ...stacked.map((band) => shape("polygon", { class: band.name, points: [...edge(band.above), ...edge(band.below).reverse()].join(" ") })));
  const node = el("div", "chart", svg,
    ...ticks.map((y) => placed(el("span", "y", compact.format(y)), "bottom", y / top)),
    el("span", "x", `${seconds} s ago`), el("span", "x now", "now"));
  if (budget > 0) {
    svg.append(rule(budget, "budget"));
    node.append(placed(el("span", "limit", `budget ${figure(budget)}`), "bottom", budget / top));
  }
  return node;
}
