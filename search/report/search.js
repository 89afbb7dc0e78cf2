// The sections about a search. `search` is its summary.json.
const FORMS = {
  searched: ["Searched", COLOURS[0]], yarn: ["YaRN", COLOURS[1]], mrrope: ["MrRoPE", COLOURS[2]],
  ntk: ["NTK"], linear: ["PI", COLOURS[4]], none: ["no scaling", GREY],
  dynamic: ["dynamic NTK"], llama3: ["llama3"], model: ["the model's own"],
  searched_with_start_tokens: ["with start tokens"], searched_with_gains: ["With head gains", COLOURS[5]],
  tailspline: ["TailSpline", COLOURS[3]], start: ["the starting curve"],
};
// A closed form on top of a scaling that the model ships with is named as in model+yarn.
const bare = key => key.replace(/^model\+/, "");
const formName = key => (FORMS[bare(key)]?.[0] ?? key) + (bare(key) === key ? "" : " on top");
const formSeries = key => ({name: formName(key), colour: FORMS[bare(key)][1]});
const keysOf = (object, names) => names.flatMap(name => Object.keys(object).filter(key => bare(key) === name));

function factorSection(search) {
  const series = keysOf(search.factors, ["searched", "searched_with_gains", "yarn", "mrrope", "tailspline", "linear"])
    .map(key => ({...formSeries(key), points: search.factors[key].map((factor, pair) => [pair, factor])}));
  return section("Factors by dimension", "Pairs from the critical one on never made a full turn in training.",
    lineChart(series, {xLabel: "rotary pair", yLabel: "factor", mark: {x: search.critical_pair, label: "critical dimension"}}));
}

function costSection(search) {
  const title = "Best loss against cost";
  const axes = {xLabel: "candidates scored", yLabel: "loss"};
  if (!search.trace) {
    const points = search.generations.map(step => [step.evaluations, step.loss]);
    return section(title, search.algorithm === "auto" ? "Each generation has new samples, so this follows the text too." : "",
      lineChart([{name: "Lowest in each generation", colour: COLOURS[0], points}], axes));
  }
  const {milestones = [], holdout, samples} = search.trace;
  // A run of format 1 counts candidates, and its last point is not among its milestones.
  const priced = search.pass_equivalents != null;
  const points = priced ? milestones.map(step => [step.pass_equivalents, step.loss, step.name])
    : [...milestones.map(step => [step.evaluations, step.loss]), [search.evaluations, holdout.searched]];
  if (points.length === 0) return null;
  const level = key => ({...formSeries(key), dashed: true, points: [[0, holdout[key]], [points.at(-1)[0], holdout[key]]]});
  return section(title, `The search's best as it went, on ${samples} held-out samples.`,
    lineChart([{...formSeries("searched"), points, dots: true}, ...keysOf(holdout, ["yarn", "mrrope", "tailspline"]).map(level)],
      priced ? {...axes, xLabel: "pass equivalents"} : axes));
}

function tradeSection(search) {
  if (!search.short_limit || !search.finished) return null;
  const part = search.holdout_parts.searched.needle ? "needle" : "text";
  const limit = search.short_limit.windows.find(one => one.length === search.original_length).percent;
  const point = key => [search.holdout_short_cost[key], search.holdout_parts[key][part], formName(key)];
  // Rivals that are far off would squeeze the others into a corner.
  const [, own] = point("searched");
  const near = key => point(key)[0] != null && point(key)[0] <= 3 * Math.max(limit, 1) && point(key)[1] <= 2.5 * own;
  const series = Object.keys(search.holdout).filter(key => !["searched_with_start_tokens", "start"].includes(key) && (key.startsWith("searched") || near(key)))
    .map(key => ({colour: FORMS[bare(key)]?.[1] ?? GREY, dots: true, points: [point(key)]}));
  if (search.in_window) series.push({colour: GREY, dots: true, points: [[0, search.in_window.parts[part], "untouched, in its window"]]});
  return section("The trade against short text", "Lower and further left is better. --max-short-loss moves the limit.",
    lineChart(series, {xLabel: "rise of the short-text loss, %", yLabel: part === "needle" ? "answer loss" : "long-text loss",
      mark: {x: limit, label: "limit"}}));
}

function gainsNote({repetition}) {
  if (!repetition) return null;
  const share = value => percent(value, 2);
  return element("p", {class: repetition.rises ? "bad" : "note"}, "Head gains change the weights; export --gains folds them in. " +
    (repetition.rises ? "They make the model repeat itself more: " : "They add no clear repetition: ") +
    `${share(repetition.searched_with_gains)} of its first choices wrongly repeat earlier words, against ${share(repetition.untouched)}.`);
}

// A run of format 1 names no unit.
function unitNote({holdout_unit: unit, holdout_units: count, holdout_documents: documents}) {
  if (!unit) return null;
  const names = listed([...documents.slice(0, 8), ...documents.length > 8 ? [`${documents.length - 8} more`] : []]);
  return note(unit === "document" ? `The intervals' unit is a document, of which there are ${count}: ${names}.`
    : `The intervals' unit is a context. They speak only for ${names}.`);
}

function holdoutSection(search) {
  const measured = Object.keys(search.holdout_parts.searched);
  const parts = measured.length > 1 ? measured : [];
  const more = [...search.holdout_facts ? ["Facts found"] : [], ...search.holdout_short_cost ? ["Short cost"] : []];
  const figures = (losses, facts, cost) => [...parts.map(part => fixed(losses[part])),
    ...search.holdout_facts ? [`${facts.right} of ${facts.asked}`] : [], ...search.holdout_short_cost ? [`${signed(cost, 2)}%`] : []];
  const rows = Object.entries(search.holdout).map(([key, loss]) => {
    const row = search.verdict[key] ?? {};
    const kind = key.startsWith("searched") ? "" : {better: "good", worse: "bad"}[row.searched_is] ?? "";
    const stopped = search.stopped_after?.[key];
    return [element("td", {class: "wraps"}, formName(key) + (stopped ? ` (stopped after ${stopped})` : "")), fixed(loss), element("td", {class: kind}, row.searched_is ?? ""),
      signed(row.difference), row.low == null ? "" : `${signed(row.low)} to ${signed(row.high)}`,
      ...figures(search.holdout_parts[key], search.holdout_facts?.[key], search.holdout_short_cost?.[key])];
  });
  const control = search.in_window;
  if (control) rows.push(["untouched, in its window", fixed(control.loss), "", "", "", ...figures(control.parts, control.facts, 0)]);
  const short = search.short_loss;
  const change = (loss, before) => `${signed(100 * (loss / before - 1), 2)}%`;
  const earlier = (search.windows ?? []).filter(one => one.length !== search.original_length);
  return section("Held-out losses",
    `The ${search.objective} loss on ${search.holdout_samples} samples that the search never saw. Lower is better.`,
    table(["Scaling", "Loss", "Searched is", "By", "95% interval", ...parts.map(part => part.replace("_", " ")), ...more], rows),
    unitNote(search),
    gainsNote(search),
    search.short_limit?.met === false && element("p", {class: "bad"}, "No scaling was found that meets the limit on short text."),
    note(`Text loss at ${tokens(search.original_length)} tokens changes by ${change(short.short_factors, short.original)} under the ` +
      `short factors, and by ${change(short.long_factors, short.original)} under the long ones, which most servers always use.`),
    earlier.map(one => note(`At the earlier window of ${tokens(one.length)} tokens it changes by ${change(one.searched, one.before)}.`)));
}

function searchSections(search) {
  const charts = [factorSection(search), costSection(search), tradeSection(search)].filter(Boolean);
  if (search.loss_by_position) {
    const series = keysOf(search.loss_by_position, ["searched", "searched_with_gains", "yarn", "mrrope", "none"])
      .map(key => ({...formSeries(key), losses: search.loss_by_position[key]}));
    charts.push(section("Loss by position", "On the held-out samples.", positionChart(series, search.target_length, search.original_length)));
  }
  const columns = (...parts) => element("div", {class: "columns"}, parts);
  return [columns(...charts.slice(0, 2)), search.finished && holdoutSection(search), columns(...charts.slice(2))];
}
