"""Judges model folders in stock transformers, on facts of kinds that no search or verdict plants.

Each folder reads the same long contexts, and the same short texts. The untouched model reads the
same facts in contexts of its own window. A fact is found if greedy decoding would write its value.
What transformers cannot run, such as Dual Chunk Attention, is scored by ropesearch on the same ids.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

KEYS = """Aberdeen Bologna Calgary Denver Edmonton Florence Geneva Hamburg Istanbul Jakarta Kyoto
Lisbon Madrid Nairobi Oslo Prague Quebec Riga Seoul Toronto Utrecht Vienna Warsaw York Zurich Athens
Boston Cairo Dublin Havana Lima Manila""".split()  # noqa: SIM905
WORDS = """audit backup budget cargo census draft export ledger manifest payroll quota roster
schedule stock survey tariff""".split()  # noqa: SIM905
KINDS: list[tuple[tuple[str, str], Callable[[random.Random], str]]] = [
    (
        ("Staff in {} connect to the host at", "Packets for {} are routed through"),
        lambda rng: ".".join(str(rng.randint(10, 250)) for _ in range(3)) + ".1",
    ),
    (
        ("Trains leave {} each day at", "Clocks in {} stopped at"),
        lambda rng: f"{rng.randint(10, 23)}:{rng.randint(10, 59)}:{rng.randint(10, 59)}",
    ),
    (
        ("Travellers to {} take flight", "Mail reaches {} aboard flight"),
        lambda rng: "".join(rng.choices("BCDFGHKLMNPQRSTVWZ", k=2)) + str(rng.randint(1000, 9999)),
    ),
    (
        ("Records from {} are saved in", "Auditors in {} asked to see"),
        lambda rng: "_".join(rng.sample(WORDS, 2)) + str(rng.randint(10, 99)),
    ),
]
HEAD_ROWS = 512
PROMPT = 64

# By what was measured: a value for each context, or for each prompt.
Readings = dict[str, list[float]]


@dataclass
class Fact:
    tokens: list[int]
    answer: int  # Its first token that holds a part of the value.


@dataclass
class Case:
    tokens: list[int]
    long: list[int]  # The places of its own text past the window.
    facts: list[Fact]
    short: list[int]  # Plain text of the window's length.


def draw_facts(tokenizer: Any, count: int, rng: random.Random) -> list[Fact]:
    facts = []
    for index, key in enumerate(rng.sample(KEYS, count)):
        wordings, draw = KINDS[index % len(KINDS)]
        lead = " " + rng.choice(wordings).format(key) + " "
        found = tokenizer(lead + draw(rng), add_special_tokens=False, return_offsets_mapping=True)
        answer = sum(end <= len(lead) for _, end in found["offset_mapping"])
        facts.append(Fact(found["input_ids"], answer))
    rng.shuffle(facts)
    return facts


def plant(
    text: list[int], facts: list[Fact], length: int, stop: int
) -> tuple[list[int], list[int]]:
    """The context, and the places of its own text. A fact follows a full stop if one is near."""
    size = length - sum(len(fact.tokens) + 1 for fact in facts) - max(len(f.tokens) for f in facts)
    tokens: list[int] = []
    own: list[int] = []
    used = 0
    for index, fact in enumerate([*facts, None]):
        end = size if fact is None else int(size * (index + 0.5) / len(facts))
        end = next((at for at in range(end, max(used, end - 24), -1) if text[at - 1] == stop), end)
        own += range(len(tokens), len(tokens) + end - used)
        tokens += text[used:end] + ([] if fact is None else [*fact.tokens, stop])
        used = end
    return tokens, own


def mean_loss(model: Any, hidden: torch.Tensor, tokens: list[int], places: list[int]) -> float:
    head, ids, total = model.get_output_embeddings(), torch.tensor(tokens), 0.0
    for part in torch.split(torch.tensor(places), HEAD_ROWS):
        logits = head(hidden[part - 1]).float()
        total += torch.nn.functional.cross_entropy(logits, ids[part], reduction="sum").item()
    return total / len(places)


def ask(model: Any, cache: Any, length: int, facts: list[Fact]) -> tuple[int, float]:
    """All questions in one call, each masked from the others. Gives the found and the mean loss."""
    ids = torch.tensor([token for fact in facts for token in fact.tokens])
    owner = torch.tensor([index for index, fact in enumerate(facts) for _ in fact.tokens])
    place = torch.tensor([at for fact in facts for at in range(len(fact.tokens))])
    among = (owner[:, None] == owner) & (place[:, None] >= place)
    mask = torch.cat([torch.ones(len(ids), length, dtype=torch.bool), among], 1)
    logits = model(
        ids[None],
        attention_mask=mask[None, None],
        position_ids=length + place[None],
        past_key_values=cache,
    ).logits[0]
    scored = torch.nonzero(place >= torch.tensor([fact.answer for fact in facts])[owner])[:, 0]
    logits = logits[scored - 1].float()
    missed = set(owner[scored][logits.argmax(1) != ids[scored]].tolist())
    return len(facts) - len(missed), torch.nn.functional.cross_entropy(logits, ids[scored]).item()


def make_cases(tokenizer: Any, texts: list[list[int]], length: int, options: Any) -> list[Case]:
    stop, cases = tokenizer.encode("end.", add_special_tokens=False)[-1], []
    for index, text in enumerate(texts):
        facts = draw_facts(tokenizer, options.facts, random.Random(index))
        tokens, own = plant(text, facts, length, stop)
        long = [at for at in own if at >= options.window]
        cases.append(Case(tokens, long, facts, text[-options.window :]))
    return cases


@torch.inference_mode()
def in_transformers(source: str, cases: list[Case], options: Any) -> Readings:
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=getattr(torch, options.dtype))
    each: Readings = defaultdict(list)
    for case in cases:
        read = model.base_model(torch.tensor([case.tokens]), use_cache=True)
        if case.long:
            each["long"].append(mean_loss(model, read.last_hidden_state[0], case.tokens, case.long))
        found, loss = ask(model, read.past_key_values, len(case.tokens), case.facts)
        each["found"].append(found)
        each["answer"].append(loss)
        hidden = model.base_model(torch.tensor([case.short])).last_hidden_state[0]
        each["short"].append(mean_loss(model, hidden, case.short, list(range(1, len(case.short)))))
    if options.generate:
        each["repeats"] = repeats(model, [case.short for case in cases], options.generate)
    return each


def in_ropesearch(source: str, cases: list[Case], options: Any) -> Readings:
    lines: list[dict[str, Any]] = []
    for case in cases:
        questions = [
            {"at": len(case.tokens), "input_ids": fact.tokens, "answer_begin": fact.answer}
            for fact in case.facts
        ]
        lines += [{"input_ids": case.tokens, "branches": questions}, {"input_ids": case.short}]
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, lines), sep="\n", file=file, flush=True)
        words = ("--model", options.untouched, "--tokens", file.name, "--scaling", source)
        scores = json.loads(
            subprocess.check_output([options.program, "score", "--json", "--per-token", *words])
        )
    each: Readings = defaultdict(list)
    for line, case in zip(range(0, len(lines), 2), cases, strict=True):
        asked = zip(case.facts, scores["branch_nll"][line], strict=True)
        answers = [loss for fact, losses in asked for loss in losses[fact.answer - 1 :]]
        each["long"].append(statistics.mean(scores["nll"][line][at - 1] for at in case.long))
        each["found"].append(sum(scores["branch_right"][line]))
        each["answer"].append(statistics.mean(answers))
        each["short"].append(scores["sample_losses"][line + 1])
    return each


def repeats(model: Any, texts: list[list[int]], count: int) -> list[float]:
    """For each prompt, the share of sampled runs of four tokens that have come before."""
    starts = [len(texts[0]) * quarter // 4 for quarter in range(4)]
    prompts = torch.tensor([text[at : at + PROMPT] for text in texts for at in starts])
    torch.manual_seed(0)
    written = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        do_sample=True,
        temperature=0.7,
        min_new_tokens=count,
        max_new_tokens=count,
        pad_token_id=0,
    )
    shares = []
    for ids in written.tolist():
        runs = [tuple(ids[at : at + 4]) for at in range(len(ids) - 3)]
        shares.append(
            sum(runs.index(run) < at for at, run in list(enumerate(runs))[-count:]) / count
        )
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", metavar="NAME=FOLDER", help="exported with --static")
    add("--untouched", required=True, help="the model that they were exported from")
    add("--data", type=Path, nargs="+", required=True, help="a context is cut from each file")
    add("--window", type=int, required=True, help="the untouched model's")
    add("--length", type=int, required=True)
    add("--facts", type=int, default=20, help=f"in a context; at most {len(KEYS)}")
    add("--generate", type=int, default=0, help="tokens to sample, to see how often they repeat")
    add("--scored", nargs="+", default=[], metavar="NAME=SPEC", help="a --scaling of ropesearch")
    add("--program", default="ropesearch")
    add("--dtype", default="float32")
    add("--out", type=Path, required=True, help="a JSON file; the rows that it has are kept")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.untouched)
    texts = [tokenizer.encode(path.read_text())[: options.length] for path in options.data]
    if any(len(text) < options.length for text in texts):
        parser.error(f"each file of --data needs {options.length} tokens")
    rows = json.loads(options.out.read_text()) if options.out.exists() else {}
    jobs = [("untouched=" + options.untouched, in_transformers, options.window)]
    jobs += [(word, in_transformers, options.length) for word in options.folders]
    jobs += [(word, in_ropesearch, options.length) for word in options.scored]
    for word, reader, length in jobs:
        name, source = word.split("=", 1)
        if name not in rows:
            each = reader(source, make_cases(tokenizer, texts, length, options), options)
            rows[name] = {key: statistics.mean(values) for key, values in each.items()}
            rows[name] |= {"found": sum(each["found"]), "asked": options.facts * len(texts)}
            rows[name]["each"] = each
            options.out.write_text(json.dumps(rows, indent=1) + "\n")
        row = rows[name]
        cost = 100 * (row["short"] / rows["untouched"]["short"] - 1)
        long = f"{row['long']:.3f}" if "long" in row else ""
        found = f"{row['found']} of {row['asked']}"
        print(f"| {name} | {found} | {row['answer']:.3f} | {long} | {cost:+.2f}% |", flush=True)


if __name__ == "__main__":
    main()
