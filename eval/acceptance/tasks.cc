#include "eval/acceptance/tasks.h"

#include <fmt/format.h>

#include <cmath>

#include "eval/acceptance/aggregation.h"
#include "eval/acceptance/drafting.h"

namespace ropesearch {
namespace {

// None of them is a key of the search's needles.
constexpr const char* kKeys[] = {"almond", "beacon", "cobalt",  "desert", "eagle",
                                 "fiddle", "garden", "harbour", "island", "jungle",
                                 "kitten", "lemon",  "mirror",  "needle", "orchard",
                                 "pencil", "ribbon", "silver",  "tunnel", "violet"};

static_assert(std::ssize(kKeys) >= 2 * kMostItemsInContext);

// As many of the others come before the fact as its depth implies.
Draft among(Draft draft, const std::vector<std::string>& others, double depth) {
  const auto middle = others.begin() + std::lround(depth * static_cast<double>(others.size()));
  draft.before = {others.begin(), middle};
  draft.after = {middle, others.end()};
  return draft;
}

Draft passkey(const ItemBrief& /*brief*/, Random& random) {
  Draft draft = stated(" The pass key for the gate is ", digits(5, random));
  draft.filler = [](Random&) { return Filling{" The tide comes in. The tide goes out."}; };
  return asking(draft, "What is the pass key for the gate?");
}

Draft needle(const ItemBrief& brief, Random& random) {
  return worded(brief.wording, brief.keys[0], digits(7, random));
}

Draft multi_needle(const ItemBrief& brief, Random& random) {
  const std::span<const std::string> keys = brief.keys;
  const int64_t share = random.between(4, brief.most_keys) / brief.items;
  std::vector<std::string> others(std::clamp<int64_t>(share, 2, std::ssize(keys)) - 1);
  for (size_t i = 0; i < others.size(); ++i)
    others[i] = worded(brief.wording, keys[i], digits(7, random)).fact;
  return among(worded(brief.wording, keys.back(), digits(7, random)), others, brief.depth);
}

Draft distractors(const ItemBrief& brief, Random& random) {
  std::vector<std::string> keys = {"-417", "-471", "-147"};
  random.shuffle(keys);
  const std::string& word = brief.keys[0];
  std::string value = digits(7, random);
  const int64_t place = random.between(1, 6);
  std::vector<char> variants = {'0', '1', '2', '3', '4', '5', '6', '7', '8', '9'};
  random.shuffle(variants);
  std::vector<Draft> all;
  for (const std::string& key : keys) {
    value[place] = variants[all.size()];
    all.push_back(worded(brief.wording, word + key, value));
  }
  all[0].decoys = {all[1].answer, all[2].answer};
  return among(all[0], {all[1].fact, all[2].fact}, brief.depth);
}

Draft ordering(const ItemBrief& brief, Random& random) {
  const std::string lead = " The vault code is set to ";
  Draft draft = stated(lead, digits(6, random));
  const bool first = brief.variant % 2 == 0;
  for (int i = 0; i < 2; ++i)
    (first ? draft.after : draft.before).push_back(stated(lead, digits(6, random)).fact);
  draft.question =
      fmt::format(" The {} time above, the vault code is set to", first ? "first" : "last");
  return asking(
      draft, fmt::format("What is the vault code set to the {} time?", first ? "first" : "last"));
}

Draft versions(const ItemBrief& brief, Random& random) {
  std::vector<char> revisions = {'A', 'B', 'C'};
  random.shuffle(revisions);
  const std::string port = digits(4, random);
  const auto revision = [&](char name) {
    return stated(fmt::format("\nRevision {}: port {}, limit ", name, port), digits(6, random),
                  ".\n");
  };
  const std::vector<std::string> others = {revision(revisions[1]).fact,
                                           revision(revisions[2]).fact};
  return asking(among(revision(revisions[0]), others, brief.depth),
                fmt::format("What is the limit in revision {}?", revisions[0]));
}

Draft code(const ItemBrief& brief, Random& random) {
  const auto constant = [](Random& from) {
    return "K_" + from_alphabet("ABCDEFGHJKLMNPQRSTUVWXYZ", 6, from);
  };
  const auto file = [](const std::string& name, const std::string& body) {
    return fmt::format("# file: {}.py\n{}\n\n", name, body);
  };
  std::string name = constant(random);
  const std::string value = digits(6, random);
  Draft draft{
      .fact = file("limits", name + " = " + value), .answer = " " + value + "\n", .value = value};
  if (brief.variant % 2 == 1) {
    const std::string alias = constant(random);
    draft.after = {file("aliases", alias + " = " + name)};
    name = alias;
  }
  draft.question = "# file: test_all.py\nassert " + name + " ==";
  draft.filler = [=](Random& from) {
    const std::string module = from.pick(kKeys);
    const std::string other = constant(from);
    return Filling{file(module, other + " = " + digits(6, from))};
  };
  return asking(draft, fmt::format("Which number does {} equal?", name));
}

Draft citation(const ItemBrief& /*brief*/, Random& random) {
  const std::string page = digits(5, random);
  const std::string name = invented_name(random);
  const std::string sentence = fmt::format("{} painted the {} blue.", name, random.pick(kKeys));
  return {.fact = fmt::format("\n\n[page {}] {}", page, sentence),
          .question = fmt::format("\n\nThe sentence \"{}\" is on [page", sentence),
          .answer = " " + page + "]",
          .value = page,
          .filler =
              [](Random& from) {
                return Filling{fmt::format("\n\n[page {}]", digits(5, from)), 40};
              },
          .asked = fmt::format("On which page is the sentence \"{}\"?", sentence)};
}

Draft tables(const ItemBrief& brief, Random& random) {
  const bool csv = brief.variant % 2 == 0;
  const auto row = [csv](Random& from) {
    const std::string id = from_alphabet("abcdefghijkmnpqrstuvwxyz", 6, from);
    const std::string amount = digits(6, from);
    const std::string weight = digits(2, from);
    return asking(csv ? stated(id + ",", amount, "," + weight + "\n")
                      : stated("|" + id + "|", amount, "|" + weight + "|\n"),
                  fmt::format("What is the amount in the row {}?", id));
  };
  Draft draft = row(random);
  draft.header = csv ? "id,amount,weight\n" : "|id|amount|weight|\n|-|-|-|\n";
  draft.question = "\nOne of those rows again:\n" + draft.question;
  draft.filler = [=](Random& from) { return Filling{row(from).fact}; };
  return draft;
}

Draft languages(const ItemBrief& brief, Random& random) {
  if (brief.variant % 2 == 0)
    return asking(stated("\n仓库大门的密码是", digits(7, random), "。\n"),
                  "仓库大门的密码是什么？");
  return asking(stated(" Le numéro du coffre de la bibliothèque est ", digits(7, random)),
                "Quel est le numéro du coffre de la bibliothèque ?");
}

Draft numbers(const ItemBrief& brief, Random& random) {
  if (brief.variant % 3 == 0) {
    return asking(stated(" The gauge reads exactly ", digits(7, random).insert(3, "."), ";"),
                  "What exactly does the gauge read?");
  }
  if (brief.variant % 3 == 1) {
    const int64_t year = random.between(1700, 2199);
    const int64_t month = random.between(1, 12);
    return asking(stated(" The lease ends on ",
                         fmt::format("{}-{:02}-{:02}", year, month, random.between(1, 28))),
                  "When does the lease end, as the text writes it?");
  }
  std::string uuid = from_alphabet("0123456789abcdef", 32, random);
  for (const int place : {20, 16, 12, 8}) uuid.insert(place, "-");
  return asking(stated(" The parcel's id is ", uuid), "What is the parcel's id?");
}

// Another person stands beside the right one, so that the odd name out is no answer.
Draft low_overlap(const ItemBrief& brief, Random& random) {
  std::vector<std::pair<const char*, const char*>> traits = {
      {"never eats meat", "vegetarian"},      {"flies passenger jets", "pilot"},
      {"pulls rotten teeth", "dentist"},      {"mends leaking pipes", "plumber"},
      {"sells fresh loaves", "baker"},        {"studies distant galaxies", "astronomer"},
      {"defends clients in court", "lawyer"}, {"milks cows at dawn", "farmer"}};
  random.shuffle(traits);
  const std::string name = invented_name(random);
  const Draft draft{.fact = fmt::format(" {} {}.", name, traits[0].first),
                    .question = fmt::format(" The {} mentioned above is called", traits[0].second),
                    .answer = " " + name + ".",
                    .value = name,
                    .asked = fmt::format("What is the {} called?", traits[0].second)};
  return among(draft, {fmt::format(" {} {}.", invented_name(random), traits[1].first)},
               brief.depth);
}

constexpr Task kTasks[] = {{"passkey", passkey, Sharing::never, false},
                           {"needle", needle, Sharing::if_keyed},
                           {"multi-needle", multi_needle, Sharing::if_keyed},
                           {"distractors", distractors, Sharing::if_keyed},
                           {"ordering", ordering},
                           {"versions", versions},
                           {"code", code, Sharing::always, false},
                           {"citation", citation, Sharing::always},
                           {"tables", tables, Sharing::always, false},
                           {"languages", languages},
                           {"numbers", numbers},
                           {"low-overlap", low_overlap},
                           {"multi-value", multi_value},
                           {"multi-query", multi_query},
                           {"variables", variables},
                           {"common-words", common_words, Sharing::never, false},
                           {"frequent-words", frequent_words, Sharing::never, false}};

}  // namespace

int64_t Task::most_items(const std::string& wording) const {
  const bool keyed = wording.find("{key}") < wording.find("{value}");
  return sharing == Sharing::always || (sharing == Sharing::if_keyed && keyed) ? kMostItemsInContext
                                                                               : 1;
}

std::vector<Draft> Task::draft_context(const Brief& brief, std::span<const double> depths,
                                       Random& random) const {
  std::vector<std::string> keys(std::begin(kKeys), std::end(kKeys));
  random.shuffle(keys);
  const size_t each = keys.size() / depths.size();
  std::vector<Draft> drafts;
  for (const double depth : depths) {
    drafts.push_back(draft(
        {brief, depth, std::ssize(depths), std::span(keys).subspan(drafts.size() * each, each)},
        random));
    drafts.back().depth = depth;
  }
  return drafts;
}

std::span<const Task> all_tasks() { return kTasks; }

}  // namespace ropesearch
