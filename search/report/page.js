// Puts the page together. The decision and the next command come made from search/report/advice.cc.
const {settings, search, validation, comparison, decision, failures, notes, next} = JSON.parse(document.getElementById("data").textContent);
const searching = settings.command === "search";
const repeat = (searching ? null : (validation ?? comparison)?.command_line) ?? settings.command_line;

function settingsSection() {
  const unused = search?.finished && !search.weights.needle ? ["needle", "needles"] : [];
  const rows = Object.entries(settings)
    .filter(([key, value]) => !["command_line", "options", "start", ...unused].includes(key) && value != null && value !== "")
    .map(([key, value]) => [key, Array.isArray(value) ? `${value.length} path${value.length > 1 ? "s" : ""}` : value]);
  return section("To repeat this run", "", command(repeat),
    element("details", {}, element("summary", {}, "All settings"), table(["Setting", "Value"], rows, "words")));
}

const modelName = repeat.includes("--model") ? repeat[repeat.indexOf("--model") + 1] : settings.model_folder;
fill(document.querySelector("main"), {}, [
  note(`ropesearch ${settings.command} · ${modelName}`),
  element("h1", {}, decision.headline),
  decision.reason && element("p", {}, decision.reason),
  failures.map(failure => element("p", {class: "bad"}, "Failed: " + failure)),
  notes.map(text => element("p", {class: "remark"}, text)),
  next.advice && note(next.advice),
  next.command.length > 0 && command(next.command),
  search && searchSections(search),
  validation && [validation, ...validation.earlier ?? []].map((one, age) => validationPart(one, age > 0, searching)),
  comparison?.finished && comparisonSections(comparison),
  settingsSection(),
]);
