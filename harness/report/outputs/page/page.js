"use strict";
const byId = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");
let details;

// Names come from records, so they only ever enter the page as text nodes.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function show(score, group) {
  byId("title").textContent = score.title;
  byId("subject").textContent = score.subject;
  byId("facts").replaceChildren(...score.facts.flatMap(([term, text]) => [element("dt", term), element("dd", text)]));
  byId("repeat").hidden = !group.command;
  byId("command").textContent = group.command;
  byId("data-hint").hidden = !group.needsData;
  byId("copied").textContent = "";
  const row = (tag, texts) => element("tr", ...texts.map((text) => element(tag, String(text))));
  const readings = score.values.map(([name]) => name);
  byId("run-headings").replaceChildren(row("th", ["pretraining", "seed", ...readings, "seconds", "hardware", "record"]));
  byId("runs").replaceChildren(
    ...group.runs.map(([pretraining, seed, ...rest], index) =>
      row("td", [pretraining, seed, ...score.values.map(([, values]) => values[index]), ...rest]),
    ),
  );
  dialog.showModal();
}

// A table's blocks, each as its heading, if it has one, and its rows. Rows of different blocks never mix.
function blocks(table) {
  const found = [{ rows: [] }];
  for (const body of table.tBodies) {
    if (body.matches(".block")) found.push({ heading: body, rows: [] });
    else found.at(-1).rows.push(body);
  }
  return found;
}

function sortBy(heading) {
  const isLabel = heading.matches(".label");
  const was = heading.ariaSort ?? (isLabel ? "descending" : "ascending");
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = was === "ascending" ? "descending" : "ascending";
  const sign = was === "ascending" ? -1 : 1;
  const text = (body) => body.rows[0].cells[heading.cellIndex].dataset.order ?? body.rows[0].cells[heading.cellIndex].textContent;
  const value = (body) => parseFloat(text(body).replace("−", "-").replaceAll(",", ""));
  const byName = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
  const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b));
  const table = heading.closest("table");
  table.append(...blocks(table).flatMap(({ heading, rows }) => [heading ?? [], rows.sort(isLabel ? byName : byValue)].flat()));
}

byId("filter").addEventListener("input", ({ target }) => {
  const plain = (text) => text.toLowerCase().replaceAll("-", "");
  const words = plain(target.value).split(/\s+/);
  for (const { heading, rows } of [...document.querySelectorAll("main table")].flatMap(blocks)) {
    for (const body of rows) {
      const names = plain([heading, ...body.querySelectorAll(".label")].map((each) => each?.textContent).join(" "));
      body.hidden = !words.every((word) => names.includes(word));
    }
    if (heading) heading.hidden = rows.every((body) => body.hidden);
  }
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-score]");
  if (button) {
    details ??= JSON.parse(byId("details").textContent);
    const score = details.scores[button.dataset.score];
    show(score, details.groups[score.group]);
  } else if (target.closest("main thead button")) {
    sortBy(target.closest("th"));
  } else if (target === dialog) {
    dialog.close(); // its content fills it, so this was the backdrop
  }
});

byId("copy").addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    byId("copied").textContent = "Selected. Your browser leaves the copying to you.";
  }
});
