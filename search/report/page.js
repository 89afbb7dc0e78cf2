// Puts the page together: the verdict, the next command, the sections and the settings.
const {folder, settings, search, validation} = JSON.parse(document.getElementById("data").textContent);
const searching = settings.command === "search";
const repeat = (searching ? null : validation?.command_line) ?? settings.command_line;
const model = settings.model_folder.startsWith("/") ? settings.model_folder : `${folder}/${settings.model_folder}`;

function nextStep() {
  if (!(searching ? search : validation)?.finished) return ["Unless it is still running, resume it:", repeat];
  if (!validation) {
    const lengths = [];
    for (let length = search.original_length; length < search.target_length; length *= 2) lengths.push(length);
    return ["Next, check that the model can use its new window. Other text than the search's is better:",
      ["ropesearch", "validate", "--model", model, "--data", ...settings.data, ...settings.pack ? ["--pack"] : [],
        "--scaling", folder, "--lengths", [...lengths, search.target_length].map(tokens).join(","), "--out", `${folder}/validation`]];
  }
  const [untouched, ...scaled] = validation.scalings;
  const exportable = scaled.filter(scaling => !/(^|\+)dca(:\d+)*$/.test(scaling.name));
  const best = exportable.reduce((one, other) => other.effective_length > one.effective_length ? other : one, untouched);
  if (best === untouched && !searching) {
    return ["Next, search for factors that reach further:", ["ropesearch", "search", "--model", model, "--data", ...settings.data,
      "--target-length", tokens(Math.max(validation.profile_length, 2 * validation.original_length)), "--out", "run"]];
  }
  const closedForm = !searching && /^[a-z]+:[\d.]+$/.test(best.name);
  const more = closedForm ? ["--model", model, "--target-length", tokens(best.claimed_length ?? validation.profile_length)] : [];
  return ["Next, export it for your engine:",
    ["ropesearch", "export", searching ? folder : best.name, ...more, "--engine", "transformers", "--out", "long-model"]];
}

function settingsSection() {
  const rows = Object.entries(settings).filter(([key, value]) => !["command_line", "start"].includes(key) && value != null && value !== "")
    .map(([key, value]) => [key, Array.isArray(value) ? `${value.length} path${value.length > 1 ? "s" : ""}` : value]);
  return section("To repeat this run", "", command(repeat),
    element("details", {}, element("summary", {}, "All settings"), table(["Setting", "Value"], rows, "words")));
}

const [advice, words] = nextStep();
const modelName = repeat.includes("--model") ? repeat[repeat.indexOf("--model") + 1] : model;
fill(document.querySelector("main"), {}, [
  note(`ropesearch ${settings.command} · ${modelName}`),
  element("h1", {}, searching ? searchVerdict(search) : validationVerdict(validation)),
  searching && validation && element("p", {}, validationVerdict(validation)),
  (validation?.failures ?? []).map(failure => element("p", {class: "bad"}, "Failed: " + failure)),
  note(advice),
  command(words),
  search && searchSections(search),
  validation && validationSections(validation),
  settingsSection(),
]);
