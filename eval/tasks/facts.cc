#include "eval/tasks/facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace ropesearch {
namespace {

constexpr std::array kNouns = {
    "anchor",   "badger", "copper",    "dolphin", "ember",    "falcon",  "granite", "heron",
    "indigo",   "jasper", "kettle",    "lantern", "marble",   "nutmeg",  "otter",   "pepper",
    "quartz",   "raven",  "saddle",    "thistle", "umbrella", "velvet",  "walnut",  "yacht",
    "zebra",    "cactus", "bronze",    "glacier", "trumpet",  "sparrow", "meadow",  "pumpkin",
    "barrel",   "camel",  "dragon",    "engine",  "feather",  "guitar",  "hammer",  "jacket",
    "ladder",   "monkey", "oyster",    "parrot",  "rabbit",   "rocket",  "salmon",  "tiger",
    "turtle",   "wagon",  "whistle",   "basket",  "candle",   "carpet",  "diamond", "elephant",
    "fountain", "goose",  "helmet",    "lobster", "magnet",   "oven",    "piano",   "rifle",
    "spider",   "statue", "telescope", "tractor", "violin",   "wolf",    "bicycle", "blanket",
    "bottle",   "bucket", "cannon",    "castle",  "compass",  "crown",   "donkey",  "drum",
    "flute",    "frog",   "glove",     "hawk",    "lion",     "medal",   "owl",     "pearl",
    "pillow",   "robot",  "shark",     "shield",  "snake",    "sword",   "tent",    "whale"};
constexpr std::array kColours = {"red",   "blue",   "green",  "yellow", "black", "white",
                                 "brown", "purple", "orange", "pink",   "grey",  "golden"};
static_assert(kNouns.size() * kColours.size() >= kMostKeys);

constexpr std::array kWords = {
    "apple",   "arrow",    "autumn", "beach",  "bread",  "brick",  "butter", "chain",  "chalk",
    "cheese",  "cherry",   "cloud",  "coffee", "corn",   "cotton", "cream",  "dance",  "dream",
    "dust",    "fence",    "field",  "flame",  "flower", "forest", "frost",  "glass",  "grape",
    "grass",   "honey",    "horse",  "iron",   "juice",  "leaf",   "light",  "maple",  "milk",
    "moon",    "mountain", "music",  "ocean",  "olive",  "onion",  "paper",  "peach",  "planet",
    "pocket",  "rain",     "rice",   "river",  "rope",   "rose",   "salt",   "sand",   "shadow",
    "sheep",   "smoke",    "snow",   "spoon",  "spring", "stone",  "storm",  "sugar",  "summer",
    "thunder", "tower",    "train",  "valley", "water",  "wheat",  "wheel",  "window", "winter"};
constexpr std::array kMonths = {"January",   "February", "March",    "April",
                                "May",       "June",     "July",     "August",
                                "September", "October",  "November", "December"};
constexpr std::string_view kConsonants = "bdfghklmnprstvz";
constexpr std::string_view kVowels = "aeiou";
constexpr std::string_view kCapitals = "ABCDEFGHJKLMNPQRSTUVWXYZ";

// The ways to pick `times` times from a list.
constexpr double ways(const auto& list, int times) {
  return times == 0 ? 1 : static_cast<double>(list.size()) * ways(list, times - 1);
}

// Each draw is a statement of its own, since the order of a call's arguments is not fixed.
std::string number(Random& random) { return std::to_string(random.between(1'000'000, 9'999'999)); }

std::string name(Random& random) {
  std::string text;
  for (int syllable = 0; syllable < 4; ++syllable) {
    text += random.pick(kConsonants);
    text += random.pick(kVowels);
  }
  text[0] = static_cast<char>(text[0] - 'a' + 'A');
  return text;
}

std::string words(Random& random) {
  std::string text = random.pick(kWords);
  for (int more = 0; more < 3; ++more) text += fmt::format(" {}", random.pick(kWords));
  return text;
}

std::string code(Random& random) {
  std::string text;
  for (int letter = 0; letter < 3; ++letter) text += random.pick(kCapitals);
  return text + fmt::format("-{:04}", random.between(0, 9'999));
}

std::string date(Random& random) {
  const int64_t day = random.between(1, 28);
  const char* month = random.pick(kMonths);
  return fmt::format("{} {} {}", day, month, random.between(1000, 2999));
}

std::string price(Random& random) {
  const int64_t cents = random.between(100'000, 999'999);
  return fmt::format("${}.{:02}", cents / 100, cents % 100);
}

std::string telephone(Random& random) {
  const int64_t digits = random.between(2'000'000, 9'999'999);
  return fmt::format("{}-{:04}", digits / 10'000, digits % 10'000);
}

std::string address(Random& random) {
  const int64_t house = random.between(100, 999);
  std::string street = random.pick(kWords);
  street[0] = static_cast<char>(street[0] - 'a' + 'A');
  return fmt::format("{} {}{}", house, street, random.pick(kWords));
}

std::string version(Random& random) {
  const int64_t digits = random.between(100'000, 999'999);
  return fmt::format("v{}.{:02}.{:03}", digits / 100'000, digits / 1000 % 100, digits % 1000);
}

constexpr size_t kSearchedKinds = 6;
constexpr FactKind kKinds[] = {
    {"number",
     {{{"The serial number of the {key} is {value}.", "What is the serial number of the {key}?"},
       {"The {key} has the number {value}.", "Which number does the {key} have?"},
       {"The ticket for the {key} is {value}.", "What is the ticket for the {key}?"}}},
     number,
     9e6},
    {"name",
     {{{"The {key} belongs to {value}.", "Who does the {key} belong to?"},
       {"The keeper of the {key} is {value}.", "Who is the keeper of the {key}?"},
       {"The {key} was named {value}.", "What was the {key} named?"}}},
     name,
     ways(kConsonants, 4) * ways(kVowels, 4)},
    {"words",
     {{{"The password for the {key} is {value}.", "What is the password for the {key}?"},
       {"The motto of the {key} is {value}.", "What is the motto of the {key}?"},
       {"The label on the {key} says {value}.", "What does the label on the {key} say?"}}},
     words,
     ways(kWords, 4)},
    {"code",
     {{{"The licence of the {key} is {value}.", "What is the licence of the {key}?"},
       {"The {key} is filed under {value}.", "What is the {key} filed under?"},
       {"The reference for the {key} is {value}.", "What is the reference for the {key}?"}}},
     code,
     ways(kCapitals, 3) * 1e4},
    {"date",
     {{{"The {key} arrived on {value}.", "When did the {key} arrive?"},
       {"The birthday of the {key} is {value}.", "When is the birthday of the {key}?"},
       {"The {key} was last seen on {value}.", "When was the {key} last seen?"}}},
     date,
     28 * ways(kMonths, 1) * 2000},
    {"price",
     {{{"The {key} costs {value}.", "How much does the {key} cost?"},
       {"The price of the {key} is {value}.", "What is the price of the {key}?"},
       {"The {key} was sold for {value}.", "How much was the {key} sold for?"}}},
     price,
     9e5},
    {"telephone",
     {{{"To ask about the {key}, ring {value}.", "Which number do I ring about the {key}?"},
       {"Whoever finds the {key} should dial {value}.",
        "What should whoever finds the {key} dial?"},
       {"Our {key} hotline: {value}.", "Give me the {key} hotline."}}},
     telephone,
     8e6},
    {"address",
     {{{"Deliver the {key} to {value}.", "Where should the {key} be delivered?"},
       {"Somebody left a {key} outside {value}.", "Where did somebody leave a {key}?"},
       {"Every {key} is repaired at {value}.", "Where is every {key} repaired?"}}},
     address,
     900 * ways(kWords, 2)},
    {"version",
     {{{"This {key} runs release {value}.", "Which release does this {key} run?"},
       {"We upgraded the {key} to {value}.", "What was the {key} upgraded to?"},
       {"Firmware on that {key}: {value}.", "Name the firmware on that {key}."}}},
     version,
     9e5},
    {"reworded_number",
     {{{"Our count for the {key} is {value}.", "Tell me the count for the {key}."},
       {"A clerk says the tag for the {key} is {value}.", "Which tag does a clerk give the {key}?"},
       {"Today the total for the {key} is {value}.", "How high is today's total for the {key}?"}}},
     number,
     9e6}};

}  // namespace

std::span<const FactKind> all_fact_kinds() { return std::span(kKinds).first(kSearchedKinds); }

std::span<const FactKind> unseen_fact_kinds() { return std::span(kKinds).subspan(kSearchedKinds); }

const FactKind& find_fact_kind(std::string_view name) {
  const auto* found = std::ranges::find(kKinds, name, &FactKind::name);
  if (found == std::end(kKinds)) throw std::out_of_range("an unknown kind of fact");
  return *found;
}

std::vector<std::string> draw_keys(int64_t count, Random& random) {
  std::vector<std::string> keys;
  for (const char* noun : kNouns) {
    if (count <= std::ssize(kNouns)) {
      keys.emplace_back(noun);
    } else {
      for (const char* colour : kColours) keys.push_back(fmt::format("{} {}", colour, noun));
    }
  }
  random.shuffle(keys);
  keys.resize(std::min(count, kMostKeys));
  return keys;
}

}  // namespace ropesearch
