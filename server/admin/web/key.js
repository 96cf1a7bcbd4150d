// Asks the node about one key, typed or clicked.

import { ask } from "./api.js";
import { el, empty, fill } from "./draw.js";

const form = document.getElementById("question");
let latest = 0;

async function askAboutKey() {
  const mine = ++latest;
  const question = { key: form.key.value, db: +form.db.value };
  const show = (content) => mine === latest && fill("facts", content);
  const list = (...facts) => el("dl", "", ...facts.flatMap((f) => [el("dt", "", f.label), el("dd", f.level, f.text)]));
  try {
    show(empty("Asking…"));
    const facts = await ask("api/key", question);
    show(list(...facts, { label: "verify", text: "comparing…" }));
    show(list(...facts, ...(await ask("api/verify", question))));
  } catch (error) {
    show(el("p", "fault", error.message));
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  askAboutKey();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button.key");
  if (!button) return;
  [form.key.value, form.db.value] = [button.textContent, button.dataset.db];
  form.key.focus();
  form.scrollIntoView({ block: "center" });
  askAboutKey();
});

export function keyButton({ key, db, cut }) {
  if (cut) return el("code", "key", key);
  const button = el("button", "key", key);
  button.dataset.db = db;
  return button;
}
