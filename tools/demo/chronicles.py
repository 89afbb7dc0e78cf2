"""Generates the demo's text: seeded chronicles of invented towns.

Each chronicle keeps one cast, so names recur far apart, as they do in a book.

    python tools/demo/chronicles.py configs/demo/text
"""

import random
import re
import sys
from pathlib import Path

ONSETS = [
    "b",
    "br",
    "c",
    "ch",
    "d",
    "dr",
    "f",
    "g",
    "gr",
    "h",
    "j",
    "k",
    "l",
    "m",
    "n",
    "p",
    "r",
    "s",
    "sh",
    "st",
    "t",
    "th",
    "v",
    "w",
]
VOWELS = ["a", "e", "i", "o", "u", "ea", "ow", "ai"]
ENDINGS = [
    "n",
    "r",
    "l",
    "s",
    "th",
    "m",
    "ck",
    "nd",
    "ley",
    "ton",
    "wick",
    "ford",
    "ra",
    "na",
    "by",
]

WORDS = {
    "trade": "baker|miller|pilot|weaver|doctor|clerk|smith|printer|carter|teacher|mason|keeper",
    "spot": "mill|bridge|harbour|orchard|school|market|tower|garden|inn|ferry|well|church|barn",
    "thing": "letter|lamp|map|key|clock|coat|boat|ledger|bell|knife|basket|ring|chair|book",
    "goods": "flour|salt|timber|wool|apples|coal|paper|rope|tea|candles|fish|nails|honey",
    "quality": "old|new|heavy|small|broken|plain|green|narrow|wet|fine|strange|borrowed",
    "mood": "tired|pleased|uneasy|silent|angry|hopeful|ashamed|curious|patient|cheerful",
    "weather": "rain|snow|fog|wind|frost|heat|thunder",
    "when": "In the morning|At noon|Toward evening|That night|On the next day|A week later|"
    "Before dawn|After supper|By the end of the month|Not long afterwards",
    "went": "walked|rode|hurried|came back|went down|went up|wandered|returned",
    "took": "carried|mended|found|sold|hid|lost|borrowed|painted|opened|examined|bought",
    "said": "said|answered|whispered|called|remarked|added",
    "count": "two|three|four|five|six|seven|nine|twelve|twenty|forty",
    "manner": "slowly|at once|in silence|with great care|once more|as usual|without a word",
}

SENTENCES = (
    "{when} {a} {went} to the {spot} and {took} the {quality} {thing}.",
    "{a}, the {a_trade} of {town}, was {mood} about the {a_thing}.",
    "The {weather} lay over {town} for {count} days, and nobody went near the {spot}.",
    '"I have not seen the {thing} since the {weather}," {said} {a}.',
    '"Ask {b} at the {b_spot}," {said} {a}. "A {b_trade} hears everything."',
    "{b} {took} the {b_thing} {manner}, while {a} waited by the {spot}.",
    "There was little {goods} left in {town}, so {a} sent to {other} for more.",
    "{when} a cart came from {other} with {goods} and a {quality} {thing} for {b}.",
    "It was known in {town} that {a} kept the {a_thing} at the {a_spot}.",
    "{a} and {b} talked of the price of {goods} until the {weather} had passed.",
    "Nobody could say why the {b_trade} was so {mood}, though {a} had a guess.",
    '"Will you come to the {spot}?" asked {b}, and {a} {went} there {manner}.',
    "The road to {other} was {quality} and long, and {a} knew every turn of it.",
    "{when} the {a_trade} counted {count} sacks of {goods} and locked the {a_spot}.",
    "If {b} had not {went_perfect} to the {spot}, the {thing} would have been lost.",
    "{a} thought of {other}, where the {spot} was {quality} and the people were {mood}.",
    "The children of {town} followed {b} as far as the {b_spot}.",
    '"It is only the {weather}," {said} the {a_trade}, but {b} was still {mood}.',
    "For {count} years {a} had been the {a_trade}, and had never once left the {a_spot} open.",
    "A {quality} {thing} stood in the {spot}, where {b} had put it {manner}.",
)


def invent_name(rng: random.Random) -> str:
    syllables = "".join(rng.choice(ONSETS) + rng.choice(VOWELS) for _ in range(rng.randint(1, 2)))
    return (syllables + rng.choice(ENDINGS)).capitalize()


def pick(rng: random.Random, kind: str) -> str:
    return rng.choice(WORDS[kind].split("|"))


def chronicle(seed: int, characters: int) -> str:
    """One document of at least `characters` characters."""
    rng = random.Random(seed)
    town = invent_name(rng)
    neighbours = [invent_name(rng) for _ in range(3)]
    cast = [
        {"": invent_name(rng)} | {f"_{k}": pick(rng, k) for k in ("trade", "spot", "thing")}
        for _ in range(10)
    ]
    text = f"The Chronicle of {town}\n"
    while len(text) < characters:
        scene = rng.sample(cast, 3)
        sentences = []
        for template in rng.sample(SENTENCES, rng.randint(3, 7)):
            slots = {kind: pick(rng, kind) for kind in WORDS}
            slots |= {"town": town, "other": rng.choice(neighbours)}
            slots["went_perfect"] = rng.choice(["walked", "hurried", "returned", "gone"])
            for role, person in zip("ab", rng.sample(scene, 2), strict=True):
                slots |= {role + suffix: word for suffix, word in person.items()}
            sentences.append(re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", template.format(**slots)))
        text += "\n" + " ".join(sentences) + "\n"
    return text


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(16):
        (folder / f"chronicle_{seed:02}.txt").write_text(chronicle(seed, 14_000), encoding="utf-8")


if __name__ == "__main__":
    main()
