// Text always goes in as text, never as markup.
"use strict";
{
  const [sets, states, search, list, about, code, count] = [
    "datasets", "states", "dataset-search", "dataset-list", "dataset-about", "dataset-code", "dataset-count",
  ].map((id) => document.getElementById(id));
  let rows;

  function load() {
    rows = JSON.parse(document.getElementById(`dataset-${sets.selectedIndex}`).textContent);
    listRows();
  }

  function listRows() {
    const words = search.value.trim().toLowerCase();
    const options = rows.flatMap((row, index) =>
      row[1] === states.value && row.join("\n").toLowerCase().includes(words) ? [new Option(row[0], index)] : []);
    list.replaceChildren(...options);
    list.selectedIndex = 0;
    count.textContent = `${options.length} match. The page holds the first 2,000 of each state; \`codexlab problems show\` finds any.`;
    show();
  }

  function show() {
    const [id, , line, text] = list.value === "" ? ["", "", "Nothing matches.", ""] : rows[list.value];
    about.textContent = id ? `${id}: ${line}` : line;
    code.textContent = text;
    code.hidden = !text;
  }

  sets.addEventListener("change", load);
  states.addEventListener("change", listRows);
  search.addEventListener("input", listRows);
  list.addEventListener("change", show);
  load();
}
