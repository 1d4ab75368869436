// Only the chosen run is parsed, and only the chosen problem is drawn. Text always goes in as text, never as markup.
"use strict";
const SAMPLES_AT_ONCE = 20;
const [runs, kinds, search, outcomes, list, detail, count] = [
  "runs", "kinds", "search", "outcomes", "problem-list", "problem", "count",
].map((id) => document.getElementById(id));
const KINDS = {
  all: () => true,
  solved: (problem) => problem.passed > 0,
  mixed: (problem) => problem.passed > 0 && problem.passed < problem.total,
  unsolved: (problem) => problem.passed === 0,
};
let run;

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function loadRun() {
  run = JSON.parse(document.getElementById(`run-${runs.selectedIndex}`).textContent);
  listProblems();
}

function listProblems() {
  const words = search.value.trim().toLowerCase();
  const chosen = list.selectedOptions[0]?.dataset.id;
  const options = run.problems.flatMap((problem, index) => {
    if (!KINDS[kinds.value](problem) || !`${problem.id}\n${problem.prompt}`.toLowerCase().includes(words)) return [];
    const option = new Option(`${problem.id}  ·  ${problem.passed} of ${problem.total}`, index);
    option.dataset.id = problem.id;
    return [option];
  });
  list.replaceChildren(...options);
  list.selectedIndex = Math.max(0, options.findIndex((option) => option.dataset.id === chosen));
  count.textContent = `${options.length} of ${run.problems.length} problems, each with how many of its samples pass. ${run.note}`;
  showProblem();
}

function showProblem() {
  const problem = list.value === "" ? null : run.problems[list.value];
  if (!problem) return detail.replaceChildren(element("p", "No problem matches.", "note"));
  const samples = problem.samples.filter(([, outcome]) => ["all", outcome].includes(outcomes.value));
  const cut = problem.samples.length < problem.distinct ? `, of which the page holds ${problem.samples.length}` : "";
  detail.replaceChildren(
    element("h3", problem.id),
    element("p", `${problem.passed} of ${problem.total} samples pass. ${problem.distinct} are distinct${cut}.`, "note"),
    ...(problem.prompt ? [element("pre", problem.prompt.replace(/^\n+/, ""), "prompt")] : []),
  );
  showSamples(samples);
  detail.scrollTop = 0;
}

function showSamples(samples) {
  for (const [text, outcome, result, times] of samples.slice(0, SAMPLES_AT_ONCE)) {
    const sample = element("div", "", `sample ${outcome}`);
    sample.append(element("p", times > 1 ? `${result} (${times} times)` : result), element("pre", text.trimEnd() || "(empty)"));
    detail.append(sample);
  }
  if (samples.length > SAMPLES_AT_ONCE) {
    const more = element("button", `Show more (${samples.length - SAMPLES_AT_ONCE} left)`);
    more.addEventListener("click", () => {
      more.remove();
      showSamples(samples.slice(SAMPLES_AT_ONCE));
    });
    detail.append(more);
  }
}

runs.addEventListener("change", loadRun);
kinds.addEventListener("change", listProblems);
search.addEventListener("input", listProblems);
outcomes.addEventListener("change", showProblem);
list.addEventListener("change", showProblem);
loadRun();
