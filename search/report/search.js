// The sections about a search. `search` is its summary.json.
const FORMS = {
  searched: ["Searched", COLOURS[0]], yarn: ["YaRN", COLOURS[1]], mrrope: ["MrRoPE", COLOURS[2]],
  ntk: ["NTK", COLOURS[3]], linear: ["PI", COLOURS[4]], none: ["no scaling", GREY],
  dynamic: ["dynamic NTK"], llama3: ["llama3"], model: ["the model's own"],
  searched_with_start_tokens: ["with start tokens"],
};
const formName = key => FORMS[key]?.[0] ?? key;
const formSeries = key => ({name: formName(key), colour: FORMS[key][1]});

function searchVerdict(search) {
  if (!search?.finished) return `The search has no verdict yet: ${search?.evaluations ?? 0} candidates are scored.`;
  const rivals = Object.keys(search.verdict).filter(key => key !== "searched_with_start_tokens");
  const that = judgement => rivals.filter(key => search.verdict[key].searched_is === judgement).map(formName);
  const [worse, level, better] = ["worse", "no clear difference", "better"].map(that);
  const parts = [];
  if (worse.length) parts.push("worse than " + listed(worse));
  if (level.length) parts.push("not clearly different from " + listed(level));
  if (better.length) parts.push("better than " + (parts.length ? "the rest" : "every closed form"));
  return `On held-out text of ${tokens(search.target_length)} tokens, the searched scaling is ${parts.join(", and ")}.`;
}

function factorSection(search) {
  const series = ["searched", "yarn", "mrrope", "ntk", "linear"].filter(key => search.factors[key])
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
  const points = [...milestones.map(step => [step.evaluations, step.loss]), [search.evaluations, holdout.searched]];
  const level = key => ({...formSeries(key), dashed: true, points: [[0, holdout[key]], [search.evaluations, holdout[key]]]});
  return section(title, `The search's best candidate as it went, on ${samples} held-out samples.`,
    lineChart([{...formSeries("searched"), points, dots: true}, level("yarn"), level("mrrope")], axes));
}

// A run of format 1 names no unit.
function unitNote({holdout_unit: unit, holdout_units: count, holdout_documents: documents}) {
  if (!unit) return null;
  const names = listed([...documents.slice(0, 8), ...documents.length > 8 ? [`${documents.length - 8} more`] : []]);
  return note(unit === "document" ? `The intervals' unit is a document, of which there are ${count}: ${names}.`
    : `With samples from so few documents, the intervals' unit is a context. They speak only for ${names}.`);
}

function holdoutSection(search) {
  const parts = Object.keys(search.weights).length > 1 ? Object.keys(search.weights) : [];
  const rows = Object.entries(search.holdout).map(([key, loss]) => {
    const row = search.verdict[key] ?? {};
    const kind = {better: "good", worse: "bad"}[row.searched_is] ?? "";
    return [formName(key), fixed(loss), element("td", {class: kind}, row.searched_is ?? ""), signed(row.difference),
      row.low == null ? "" : `${signed(row.low)} to ${signed(row.high)}`,
      ...parts.map(part => fixed(search.holdout_parts[key][part]))];
  });
  const short = search.short_loss;
  const change = loss => `${signed(100 * (loss / short.original - 1), 2)}%`;
  return section("Held-out losses",
    `The ${search.objective} loss on ${search.holdout_samples} samples that the search never saw. Lower is better.`,
    table(["Scaling", "Loss", "Searched is", "By", "95% interval", ...parts.map(part => part.replace("_", " "))], rows),
    unitNote(search),
    note(`Text loss at ${tokens(search.original_length)} tokens changes by ${change(short.short_factors)} under the ` +
      `short factors, and by ${change(short.long_factors)} under the long ones, which most servers always use.`));
}

function searchSections(search) {
  const charts = [factorSection(search), costSection(search)];
  if (search.loss_by_position) {
    const series = ["searched", "yarn", "mrrope", "none"].map(key => ({...formSeries(key), losses: search.loss_by_position[key]}));
    charts.push(section("Loss by position", "On the held-out samples.", positionChart(series, search.target_length, search.original_length)));
  }
  const columns = (...parts) => element("div", {class: "columns"}, parts);
  return [columns(...charts.slice(0, 2)), search.finished && holdoutSection(search), columns(...charts.slice(2))];
}
