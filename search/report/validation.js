// The sections about a validation. `validation` is its summary.json.
const capitalised = (subject, {baseline, endpoint}) => subject.name !== "model" ? subject.name + (subject.stale ? " (stale)" : "")
  : endpoint ? "The server" : baseline ? "The model" : "The untouched model";

const controlName = ({baseline}) => baseline ? "baseline" : "untouched model";

function reach(length, validation) {
  if (length == null) return "not measurable";
  return length === 0 ? "under " + tokens(validation.lengths[0]) : tokens(length);
}

// From orange through white to blue, which colour-blind readers can tell apart.
function shaded(share, ...children) {
  const colour = share >= 0.5 ? `rgba(31, 95, 208, ${share - 0.5})` : `rgba(217, 115, 13, ${0.5 - share})`;
  return element("td", {style: `background: ${colour}`}, ...children);
}

const scoreCell = cell => cell == null ? "" : cell.unanswered ? element("td", {class: "bad", title: cell.trouble}, `${cell.unanswered} unanswered`) :
  shaded(cell.accuracy, percent(cell.accuracy), element("small", {}, `${Math.round(100 * cell.low)}–${Math.round(100 * cell.high)}`));

function overviewSection(validation) {
  const short = row => row.loss == null ? "" : `${signed(row.change_percent, 2)}%, ${percent(row.top1_agreement, 1)}`;
  return section("Effective length",
    `The longest length up to which every measurable task keeps 85% of the ${controlName(validation)}'s short score. ` +
    "For short text, the change in loss and the top-1 agreement with that model.",
    table(["Scaling", "Effective", "Claimed", "Short text, short factors", "Short text, long factors", "Decision"],
      validation.scalings.map(subject => [capitalised(subject, validation), reach(subject.effective_length, validation),
        subject.claimed_length == null ? "" : tokens(subject.claimed_length), short(subject.short_factors), short(subject.long_factors),
        element("td", {class: "wraps"}, subject.decision?.headline ?? "")])),
    validation.baseline && note(`The baseline is ${validation.baseline}.`));
}

function heatSection(validation) {
  const tasks = validation.scalings[0].tasks;
  const task = ["needle", ...Object.keys(tasks)].find(name => Object.values(tasks[name]?.lengths ?? {})[0]?.depths);
  if (!task) return null;
  const heatMap = subject => {
    const cells = Object.entries(subject.tasks[task].lengths);
    const rows = cells[0][1].depths.map(({depth}) => [percent(depth), ...cells.map(([, cell]) => {
      const found = cell.depths?.find(one => one.depth === depth);
      return found ? shaded(found.right / found.items, `${brief(found.right)}/${found.items}`) : "";
    })]);
    return element("div", {}, element("h3", {}, capitalised(subject, validation)),
      table(["Depth", ...cells.map(([length]) => tokens(Number(length)))], rows, "heat"));
  };
  return section("Depth by length", `Whole answers right in the ${task} task. Depth 0% is the start of the context.`,
    element("div", {class: "flow"}, validation.scalings.map(heatMap)));
}

// A validation of format 1 names no unit.
function cellUnitNotes(validation) {
  const cells = Object.values(validation.scalings[0].tasks).flatMap(task => Object.values(task.lengths));
  const limited = [...new Set(cells.filter(cell => cell.unit === "context").flatMap(cell => cell.documents))];
  return [cells.some(cell => cell.unit === "document") && note("Intervals take a document as their unit, where a task reads the text."),
    limited.length > 0 && note(`With so few documents, an interval takes a context as its unit, and speaks only for ${listed(limited)}.`)];
}

function matrixSection(validation) {
  const tasks = Object.entries(validation.tasks);
  const matrix = subject => element("div", {}, element("h3", {}, capitalised(subject, validation)),
    table(["Task", ...validation.lengths.map(tokens), "Effective"], Object.entries(subject.tasks).map(([name, task]) =>
      [name, ...validation.lengths.map(length => scoreCell(task.lengths[length])),
        task.effective_length == null ? "" : reach(task.effective_length, validation)])));
  const controls = tasks.filter(([, task]) => task.short_control || !task.measurable).map(([name, task]) =>
    [name, scoreCell(task.short_control) || "does not fit", percent(task.without_fact?.accuracy), task.items_per_context ?? 1,
      task.measurable ? "" : "not measurable"]);
  return section("The matrix", validation.generate ? "The share of the answers that the generated text contains, with 95% intervals."
    : "Whole answers right under teacher forcing, with 95% intervals. This is stricter than RULER's score.",
    element("div", {class: "flow"},
      validation.scalings.filter(subject => Object.keys(subject.tasks).length).map(matrix)),
    ...cellUnitNotes(validation),
    element("h3", {}, `Controls: the ${controlName(validation)} at ${tokens(validation.control_length)} tokens`),
    table(["Task", "With the fact", "Without it", "Items in a context", ""], controls));
}

function pairSection({served_against_scored: pairs}) {
  if (!pairs?.length) return null;
  const lost = pairs.flatMap(pair => pair.lost.map(item => [pair.scaling, item.task, tokens(item.length), item.prompt]));
  return section("Served against scored", "outputs.jsonl and served.jsonl have both answers under each prompt's hash.",
    table(["Scored as", "Items", "Same text", "Server worse", "Server better"],
      pairs.map(pair => [pair.scaling, pair.items, pair.same_text, element("td", {class: pair.loses ? "bad" : ""}, String(pair.lost.length)), pair.gained])),
    lost.length > 0 && element("details", {}, element("summary", {}, "The items that the server lost"), table(["Scored as", "Task", "Length", "Prompt"], lost)));
}

function priceSection(validation) {
  const served = Boolean(validation.endpoint);
  const priced = served && validation.costs.some(row => row.price != null);
  return section(served ? "Cost of a request" : "Time and cache",
    validation.endpoint ? `The server's time to its first token, with ${validation.workers} request${validation.workers > 1 ? "s" : ""} at a time.` :
    `Prefill times are this evaluator's, not a server's: ${validation.device}, with ${validation.workers} workers side by side.`,
    table(["Length", "Median", ...served ? ["P99"] : [], "Passes", "KV cache, 16 bits", ...priced ? ["Price"] : []], validation.costs.map(row =>
      [tokens(row.length), brief(row.median_seconds) + " s", ...served ? [brief(row.p99_seconds) + " s"] : [], row.passes,
        brief(row.kv_cache_bytes / 2 ** 20) + " MiB", ...priced ? [brief(row.price)] : []])));
}

function validationSections(validation) {
  const series = validation.scalings.map((subject, i) => ({
    name: capitalised(subject, validation), colour: i ? COLOURS[(i - 1) % COLOURS.length] : GREY, losses: subject.loss_by_position}));
  const positions = section("Loss by position", "On the validation's text.",
    positionChart([...series.slice(1), series[0]], validation.profile_length, validation.original_length));
  return [overviewSection(validation), heatSection(validation), matrixSection(validation), pairSection(validation),
    !validation.endpoint && element("div", {class: "columns"}, positions), priceSection(validation)];
}

// One that a later validation has followed, or whose scaling has changed under a search's page, is folded away.
function validationPart(validation, earlier, searching) {
  if (!earlier && !(validation.stale && searching)) return element("div", {}, validationSections(validation));
  const names = listed(validation.scalings.slice(1).map(subject => subject.name)) || (validation.endpoint ? "the server" : "the model");
  const summary = `${validation.stale ? "A stale" : "An earlier"} validation, of ${names}`;
  return element("details", {}, element("summary", {}, summary),
    validation.failures.map(failure => element("p", {class: "bad"}, "Failed: " + failure)), validationSections(validation));
}
