// The browser of problems and drops, and the sorting of tables. Text always goes in as text, never as markup.
"use strict";
{
  const LISTED_AT_ONCE = 500; // a list of many thousands takes seconds to draw
  const STATE_NAMES = { kept: "kept", dropped: "dropped", repeated: "dropped, but came in twice" };
  const MORE = "more";
  const [sets, states, projects, reasons, search, list, detail, count] = [
    "datasets", "states", "projects", "reasons", "dataset-search", "dataset-list", "dataset-problem", "dataset-count",
  ].map((id) => document.getElementById(id));
  let index, groups, rows, matches;

  const readJson = (id) => JSON.parse(document.getElementById(id).textContent);
  const make = (tag, text, className = "") => Object.assign(document.createElement(tag), { textContent: text, className });
  const withCommas = (number) => number.toLocaleString("en");
  const totalSize = (someGroups) => someGroups.reduce((sum, group) => sum + group.size, 0);
  const allows = (select, value) => select.value === "" || select.value === value;

  function load() {
    index = readJson(`dataset-index-${sets.selectedIndex}`);
    groups = index.groups.map(([state, project, label, size]) => ({ state, project, label, size }));
    rows = readJson(`dataset-${sets.selectedIndex}`).map(
      ([id, , group, step, about, code = ""]) => ({ id, group: groups[group], step, about, code }));
    filter();
  }

  function sizesBy(key, someGroups) {
    const sizes = new Map();
    for (const group of someGroups) sizes.set(group[key], (sizes.get(group[key]) ?? 0) + group.size);
    return sizes;
  }

  // Each choice shows how many it has. What was chosen stays chosen, if it is still a choice.
  function offer(select, choices) {
    const chosen = select.value;
    select.replaceChildren(...choices.map(([value, name, size]) => new Option(`${name} (${withCommas(size)})`, value)));
    select.selectedIndex = Math.max(0, choices.findIndex(([value]) => value === chosen));
  }

  // Narrows the groups by state, then by project, then by reason, and returns those that are left.
  function chooseGroups() {
    const byState = sizesBy("state", groups);
    const present = Object.keys(STATE_NAMES).filter((state) => byState.has(state));
    offer(states, present.map((state) => [state, STATE_NAMES[state], byState.get(state)]));
    const inState = groups.filter((group) => group.state === states.value);

    const byProject = sizesBy("project", inState);
    const names = [...new Set(groups.map((group) => group.project))].sort(new Intl.Collator("en").compare);
    offer(projects, [["", "all", totalSize(inState)], ...names.map((name) => [name, name, byProject.get(name) ?? 0])]);
    const inProject = inState.filter((group) => allows(projects, group.project));

    const byLabel = sizesBy("label", inProject);
    const labels = [...sizesBy("label", inState).keys()].map((label) => [label, index.labels[label][0], byLabel.get(label) ?? 0]);
    offer(reasons, [["", "all", totalSize(inProject)], ...labels.sort((a, b) => b[2] - a[2])]);
    return inProject.filter((group) => allows(reasons, group.label));
  }

  function filter() {
    const chosen = new Set(chooseGroups());
    const held = rows.filter((row) => chosen.has(row.group));
    const words = search.value.trim().toLowerCase();
    matches = held.filter((row) =>
      [row.id, row.group.project, row.group.label, row.about, row.code].join("\n").toLowerCase().includes(words));

    const total = totalSize([...chosen]);
    const sentences = words ? [`The search finds ${withCommas(matches.length)}.`] : [];
    if (held.length < total) {
      sentences.push(
        `The page holds ${withCommas(held.length)} of these ${withCommas(total)}, shared out among projects and reasons.`,
        "The rest are only counted, and are not searched: codexlab problems show DIR NAME finds any.");
    } else if (total) {
      sentences.push(`The page holds all ${withCommas(total)}.`);
    }
    count.textContent = [...sentences, index.note].join(" ");
    list.replaceChildren();
    listMore();
  }

  // The list's last entry, when it is chosen, gives way to the next rows.
  function listMore() {
    if (list.lastChild?.value === MORE) list.lastChild.remove();
    const start = list.length;
    list.append(...matches.slice(start, start + LISTED_AT_ONCE).map((row, offset) => new Option(row.id, start + offset)));
    if (list.length < matches.length) list.append(new Option(`… list ${withCommas(matches.length - list.length)} more`, MORE));
    list.selectedIndex = start;
    show();
  }

  function show() {
    if (list.value === "") return detail.replaceChildren(make("p", "Nothing matches.", "note"));
    const { id, group, step, about, code } = matches[list.value];
    if (group.state === "kept") {
      detail.replaceChildren(make("h3", id), make("p", about, "note"), make("pre", code, "prompt"));
    } else {
      detail.replaceChildren(
        make("h3", id),
        make("p", `${group.project}: dropped as ${group.label} by ${index.steps[step]}`, "note"),
        make("p", index.labels[group.label][1]),
        ...(about ? [make("pre", about, "prompt")] : []));
    }
    detail.scrollTop = 0;
  }

  // Numbers sort from the largest and text from A. A second click reverses the order.
  function sortBy(heading) {
    const [header, ...body] = heading.closest("table").rows;
    const textOf = (row) => row.cells[heading.cellIndex].textContent;
    const numberOf = (row) => (textOf(row) === "-" ? -1 : Number(textOf(row).replaceAll(",", "")));
    const isNumeric = body.every((row) => !Number.isNaN(numberOf(row)));
    const ascends = heading.ariaSort ? heading.ariaSort === "descending" : !isNumeric;
    const compare = (a, b) => (isNumeric ? numberOf(a) - numberOf(b) : textOf(a).localeCompare(textOf(b), "en"));
    header.after(...body.sort((a, b) => (ascends ? compare(a, b) : compare(b, a))));
    for (const cell of header.cells) cell.ariaSort = null;
    heading.ariaSort = ascends ? "ascending" : "descending";
  }

  for (const heading of document.querySelectorAll(".sortable th")) {
    const button = make("button", heading.textContent);
    button.addEventListener("click", () => sortBy(heading));
    heading.replaceChildren(button);
  }
  sets.addEventListener("change", load);
  for (const select of [states, projects, reasons]) select.addEventListener("change", filter);
  search.addEventListener("input", filter);
  list.addEventListener("change", () => (list.value === MORE ? listMore() : show()));
  load();
}
