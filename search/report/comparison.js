// The sections about a comparison. `comparison` is its summary.json, whose scalings are in order of loss.
const MEASURES = [["loss", "Loss"], ["text", "Long text"], ["short_text", "Short text"], ["needle", "Answers"]];

const nameCell = name => element("td", {class: "wraps name"}, name);

function differenceCell({difference, low, high, is}) {
  if (is === "equal") return "equal";
  return element("td", {class: {better: "good", worse: "bad"}[is] ?? ""}, signed(difference),
    element("small", {}, `${signed(low)} to ${signed(high)}`));
}

function comparisonSections(comparison) {
  const {scalings, pairs} = comparison;
  const measures = MEASURES.filter(([key]) => key in scalings[0]);
  const asked = scalings[0].facts.asked > 0;
  const colour = i => COLOURS[i % COLOURS.length];
  const behind = one => one.sample_losses.map((loss, i) => [i + 1, loss - scalings[0].sample_losses[i]]);
  return [
    section("Losses",
      `In nats a token, on ${comparison.samples} samples of ${tokens(comparison.length)} tokens. Short text is their first ` +
      `${tokens(comparison.original_length)} tokens, and long text the rest. Loss weighs the others together, as a search does.`,
      table(["Scaling", ...measures.map(([, title]) => title), ...asked ? ["Facts found"] : []], scalings.map(one =>
        [nameCell(one.name), ...measures.map(([key]) => fixed(one[key])), ...asked ? [`${one.facts.right} of ${one.facts.asked}`] : []]))),
    section("Paired differences",
      "The first's loss less the second's, with its 95% interval. Green where the first is clearly better, and red where it is clearly worse. " +
      (comparison.unit === "document" ? `Each of ${comparison.units} documents is one observation.`
        : `All samples are of ${comparison.documents[0]}, and the intervals speak only for that.`),
      table(["First", "Second", "The first is", ...measures.map(([, title]) => title)], pairs.map(pair =>
        [nameCell(pair.first), nameCell(pair.second), nameCell(pair.loss.is), ...measures.map(([key]) => differenceCell(pair[key]))]), "pairs")),
    element("div", {class: "columns"},
      section("Loss by position", "Of the text, over all samples.",
        positionChart(scalings.map((one, i) => ({name: one.name, colour: colour(i), dashed: i >= COLOURS.length, losses: one.loss_by_position})),
          comparison.length, comparison.original_length)),
      section("Sample by sample", `Each one's loss less that of ${scalings[0].name}.`,
        lineChart(scalings.map((one, i) => ({name: one.name, colour: colour(i), dashed: i >= COLOURS.length, dots: true, points: behind(one)})),
          {xLabel: "sample", yLabel: "loss over the best"}))),
  ];
}
