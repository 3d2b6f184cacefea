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

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-score]");
  if (button) {
    details ??= JSON.parse(byId("details").textContent);
    const score = details.scores[button.dataset.score];
    show(score, details.groups[score.group]);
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
