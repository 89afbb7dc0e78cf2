"""`check` and `export` against the models that each engine itself builds from a config."""

import functools
import json
from dataclasses import dataclass

import engines
import numpy
import pytest
from engine_configs import FAMILIES, LENGTH, NEWER, pairs, plain, written_configs
from families import LATENT, run

ENGINES = ["vllm", "sglang", "mlx", "transformers4", "transformers"]
POSITIONS = [1, 5, 15]
CONFIGS = written_configs()
# vLLM's own model needs a GPU, and mlx has another model under that name.
NOT_BUILT = {("vllm", "deepseek_v32"), ("mlx", "minimax")}
# A fault is right even in an engine that follows transformers: a key says something else, or
# there is no saying what was meant.
MISTAKES = {
    "yarn, attn_factor",
    "longrope, mscales",
    "no type",
    "two types",
    "linear, backwards",
    "dynamic, length raised",
    "a partial rotation",
    "yarn beside text_config",
}


@dataclass
class Trial:
    report: dict  # Of `check`.
    built: dict  # By the engine.

    @property
    def last(self):
        return self.report.get("length", LENGTH) - 1


def check(folder, engine):
    done = run("check", "--model", folder, "--engine", engine, "--json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def write(folder, config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def ramp(family, low, high, factor):
    shares = numpy.clip((numpy.arange(pairs(family)) - low) / (high - low), 0, 1)
    return (1 / (1 - shares + shares / factor)).tolist()


def scalings(family):
    """By name: what `export` is given, as `check` spells a scaling."""
    vector = [1.1**i for i in range(pairs(family))]
    found = {
        "a vector": (vector, 1.3, 1),
        "a vector under the implied attention factor": (vector, (4 / 3) ** 0.5, 1),
        "a band": (ramp(family, 1, 5, 5), 1.3, 1),
        "a band between pairs": (ramp(family, 1.3, 5.6, 5), 1.3, 1),
        "a band whose factor is below the ratio": (ramp(family, 1, 5, 2), 1.3, 1),
    }
    if family.startswith("deepseek"):
        found["a softmax factor alone"] = (ramp(family, 1, 5, 4), 1, (1 + 0.1 * numpy.log(4)) ** 2)
    if family in NEWER:
        del found["a band"], found["a band between pairs"]
    if family == "gpt_oss":
        found["YaRN's attention factor"] = (ramp(family, 1.3, 5.6, 5), 1 + 0.1 * numpy.log(5), 1)
    if family == "gemma4_text":
        found = {name: (one[0][:8] + [1e20] * 8, *one[1:]) for name, one in found.items()}
    keys = ("factors", "attention_factor", "softmax_factor")
    return {name: dict(zip(keys, values, strict=True)) for name, values in found.items()}


def export(folder, engine, family, scaling, *options):
    """The new folder, unless it is refused."""
    dictionary = {
        "type": "longrope",
        "factor": 4.0,
        "attention_factor": scaling["attention_factor"],
    }
    dictionary |= dict.fromkeys(("short_factor", "long_factor"), scaling["factors"])
    if scaling["softmax_factor"] != 1:
        dictionary["mscale_all_dim"] = 1.0
    model, file, out = write(folder / "model", plain(family)), folder / "s.json", folder / "out"
    file.write_text(json.dumps(dictionary))
    options += ("--model", model, "--target-length", LENGTH, "--engine", engine, "--out", out)
    done = run("export", file, *options)
    assert done.returncode in (0, 2), done.stderr
    return out if done.returncode == 0 else None


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """By family and by form or exported scaling, from one process for each engine."""

    @functools.cache
    def in_engine(engine):
        engines.need(engine)
        root = tmp_path_factory.mktemp(engine)
        folders = {key: write(root.joinpath(*key), config) for key, config in CONFIGS.items()}
        for family in FAMILIES:
            for name, scaling in scalings(family).items():
                folders[family, name] = export(root / family / name, engine, family, scaling)
        folders = {
            key: folder
            for key, folder in folders.items()
            if folder and (engine, key[0]) not in NOT_BUILT
        }
        reports = [check(folder, engine) for folder in folders.values()]
        jobs = [
            (folder, POSITIONS, report.get("length", LENGTH))
            for folder, report in zip(folders.values(), reports, strict=True)
        ]
        built = engines.in_host(engine, "describe", jobs)
        return dict(zip(folders, map(Trial, reports, built), strict=True))

    return in_engine


def same_tables(one, other):
    return numpy.shape(one) == numpy.shape(other) and numpy.allclose(one, other, atol=2e-4, rtol=0)


def follows(trial, length, scaling):
    """Whether the engine's cosines, sines and softmax scale are those of the scaling."""
    factors = numpy.array(scaling["factors"])
    speeds = trial.report["base"] ** (-numpy.arange(len(factors)) / len(factors)) / factors
    angles = numpy.outer(POSITIONS + [trial.last] * (length == "long"), speeds)
    tables = scaling["attention_factor"] * numpy.array([numpy.cos(angles), numpy.sin(angles)])
    scale = scaling["softmax_factor"] / (LATENT["qk_nope_head_dim"] + 32) ** 0.5
    return same_tables(trial.built[length], tables) and trial.built["softmax_scale"] in (
        None,
        pytest.approx(scale),
    )


def says(trial, words):
    return any(words in fault for fault in trial.report["faults"])


def known(trials):
    return {key: trial for key, trial in trials.items() if trial.report["known"]}


@pytest.mark.parametrize("engine", ENGINES)
def test_check_predicts_the_tables_and_the_longest_input(trials, engine):
    compared, wrong = set(), []
    for key, trial in known(trials(engine)).items():
        # These two faults say that the engine rotates other pairs.
        other_pairs = says(trial, "only some engines apply") or says(trial, "no factor vector")
        if "error" in trial.built or other_pairs:
            continue
        compared.add(key[0])
        report = trial.report
        if "long" not in report or trial.built["max_length"] not in (None, report["max_length"]):
            wrong.append((*key, "max_length"))
        else:
            wrong += [
                (*key, one) for one in ("short", "long") if not follows(trial, one, report[one])
            ]
    assert wrong == []
    lacking = {key[0] for key, trial in trials(engine).items() if says(trial, "has no model")}
    lacking |= {key[0] for key, trial in trials(engine).items() if says(trial, "as a text_config")}
    assert len(lacking) <= 5
    assert len(compared | lacking) >= len(FAMILIES) - 1 - (engine == "transformers4")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_config_that_the_engine_fails_on_has_a_fault(trials, engine):
    failed = {key: one for key, one in known(trials(engine)).items() if "error" in one.built}
    assert len(failed) > 10
    assert {
        key: one.built["error"] for key, one in failed.items() if not one.report["faults"]
    } == {}


@pytest.mark.parametrize("engine", ENGINES)
def test_check_says_that_a_config_fails_only_if_it_does(trials, engine):
    blamed = {
        key: trial
        for key, trial in trials(engine).items()
        if says(trial, "cannot load") or says(trial, "reads past it")
    }
    assert len(blamed) > 10
    assert {key: one.report["faults"] for key, one in blamed.items() if "long" in one.built} == {}


@pytest.mark.parametrize("engine", ENGINES[:-1])
def test_there_is_a_fault_just_where_the_engine_departs_from_transformers(trials, engine):
    verdicts, wrong = set(), {}
    for key, trial in known(trials(engine)).items():
        usual = trials("transformers").get(key)
        if key not in CONFIGS or key[1] in MISTAKES or usual.report["faults"]:
            continue
        # Dynamic NTK begins past the lengths that both have in common.
        if "error" in trial.built or key[1] == "dynamic":
            continue
        # Only the positions of images would show it.
        if says(trial, "ignores mrope_section"):
            continue
        stated = CONFIGS[key].get("text_config", CONFIGS[key])["max_position_embeddings"]
        # Their last positions may differ.
        tables = [numpy.array(one.built["long"])[:, :-1] for one in (trial, usual)]
        same = (
            same_tables(*tables)
            and trial.built["softmax_scale"] == pytest.approx(usual.built["softmax_scale"])
            and (trial.built["max_length"] or stated) >= stated
        )
        verdicts.add(same)
        if same == bool(trial.report["faults"]):
            wrong[key] = trial.report["faults"]
    assert wrong == {}
    assert verdicts == {False, True}


def test_transformers_has_a_fault_only_where_it_fails_or_ignores_a_key(trials):
    by_layer_type = ("gemma3_text", "olmo3")
    faulty = {
        key: trial.report["faults"]
        for key, trial in trials("transformers").items()
        if "error" not in trial.built and trial.report["faults"] and key[1] not in MISTAKES
    }
    ignored = ("yarn, by type", "yarn, original length on top", "yarn, betas", "longrope, as Phi-3")
    expected = {(family, form) for family in by_layer_type for form in ignored}
    # Its own default at the top level counts, in place of the length in the dict.
    assert faulty.keys() == expected | {("phi3", "longrope, original length inside")}, faulty


@pytest.mark.parametrize("engine", ENGINES)
def test_every_export_runs_as_it_was_given_up_to_its_length(trials, engine):
    exports = {key: trial for key, trial in trials(engine).items() if key not in CONFIGS}
    assert len({family for family, _ in exports}) > 12
    for (family, name), trial in exports.items():
        assert trial.built.get("error") is None, (family, name)
        assert (trial.last, trial.built["max_length"] or LENGTH) == (LENGTH - 1, LENGTH)
        for length in ("short", "long"):
            assert follows(trial, length, scalings(family)[name]), (family, name, length)


@pytest.mark.parametrize(
    ("engine", "family", "name", "written"),
    [
        ("sglang", "mixtral", "a band", False),
        ("sglang", "gemma2", "a band", False),
        ("sglang", "gemma3_text", "a vector", False),
        ("sglang", "gemma3_text", "a band between pairs", True),
        ("vllm", "deepseek_v3", "a softmax factor alone", True),
        ("vllm", "deepseek_v3", "a band whose factor is below the ratio", True),
        ("vllm", "llama4_text", "a vector", True),
        ("mlx", "granite", "a vector under the implied attention factor", True),
        ("vllm", "qwen3_5_text", "a vector", False),
        ("sglang", "qwen3_5_text", "a band whose factor is below the ratio", True),
        ("mlx", "gemma4_text", "a vector under the implied attention factor", True),
        ("vllm", "gemma4_text", "a vector", True),
        ("sglang", "gemma4_text", "a vector", False),
        ("vllm", "gpt_oss", "a band whose factor is below the ratio", False),
        ("vllm", "gpt_oss", "YaRN's attention factor", True),
        ("vllm", "ministral3", "a vector", True),
        ("sglang", "ministral3", "a band whose factor is below the ratio", True),
        ("mlx", "ministral3", "a band whose factor is below the ratio", True),
        ("transformers4", "olmo2", "a vector", False),
        ("transformers4", "deepseek_v2", "a softmax factor alone", False),
    ],
)
def test_which_exports_are_written_and_which_refused(trials, engine, family, name, written):
    assert ((family, name) in trials(engine)) == written
