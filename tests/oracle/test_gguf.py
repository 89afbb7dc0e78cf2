"""GGUF files: what `check` and `inspect` say of them, and which ones `export` takes."""

import json
import re
import shlex
import shutil
import subprocess

import engines
import numpy
import pytest
from families import make_family
from models import WINDOW, make_model, random_ids
from reference import PROGRAM, TOLERANCE, our_losses, ropesearch, write_tokens
from safetensors.torch import load_file, save_file

TOOLS = engines.ROOT / "build/llama/bin"
LENGTH = 4 * WINDOW
IDS = random_ids(LENGTH - 1)
RAMP = numpy.array([1.3**i for i in range(8)], numpy.float32)

needs_llama_cpp = pytest.mark.skipif(
    not engines.is_installed("llama.cpp"),
    reason="llama.cpp is not installed; see docs/development.md",
)


def call(*words, code=0, **options):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == code, done.stderr + done.stdout
    return done


def export(model, file, out, code=0, scaling="yarn:4"):
    options = ("--model", model, "--engine", "llama.cpp", "--gguf", file, "--out", out)
    return call(PROGRAM, "export", scaling, *options, code=code)


def check(file, code=0):
    return json.loads(call(PROGRAM, "check", "--model", file, "--json", code=code).stdout)


def our_loss(model, scaling, tmp_path):
    tokens = write_tokens(tmp_path / "tokens.jsonl", [IDS])
    return float(our_losses(model, tokens, "--scaling", scaling)[0].mean())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    shape = {"hidden_size": 64, "intermediate_size": 96}
    folder = tmp_path_factory.mktemp
    return {name: make_model(folder(name), model_type=name, **shape) for name in ("llama", "qwen2")}


def scaled(kind=None, factor=None, original=None, attention=None, **lists):
    def write(writer):
        writer.kv_data[0].pop(f"{writer.arch}.context_length")
        writer.add_context_length(LENGTH)
        if kind:
            writer.add_string(f"{writer.arch}.rope.scaling.type", kind)
        if factor:
            writer.add_rope_scaling_factor(factor)
        if original:
            writer.add_rope_scaling_orig_ctx_len(original)
        if attention:
            writer.add_rope_scaling_attn_factors(attention)
        for name, factors in lists.items():
            writer.add_tensor(f"{name}.weight", factors)

    return write


TWO_LISTS = {"rope_factors_long": RAMP, "rope_factors_short": RAMP**0.5}


@needs_llama_cpp
@pytest.mark.parametrize(
    ("family", "extra"),
    [
        ("llama", scaled()),
        ("llama", scaled(factor=3.0)),
        ("llama", scaled("none", 3.0)),
        ("llama", scaled("linear", 2.0, attention=1.3, rope_freqs=RAMP)),
        ("llama", scaled("longrope", original=WINDOW, **TWO_LISTS)),
        ("llama", scaled("longrope", original=LENGTH, **TWO_LISTS)),
        ("llama", scaled("yarn", 4.0, WINDOW, rope_freqs=RAMP)),
        ("qwen2", scaled("yarn", 4.0, WINDOW, 1.2)),
        ("qwen2", scaled("yarn", 4.0)),
    ],
)
def test_llama_cpp_runs_what_check_says(models, tmp_path, family, extra):
    file = engines.write_gguf(models[family], tmp_path / "a.GGUF", extra)
    found = check(file)
    assert (found["base"], found["max_length"], found["known"]) == (1000, LENGTH, True)
    factors, attention = found["long"]["factors"], found["long"]["attention_factor"]
    said = {"type": "longrope", "short_factor": factors, "long_factor": factors}
    (tmp_path / "said.json").write_text(json.dumps(said | {"attention_factor": attention}))
    [theirs] = engines.mean_losses("llama.cpp", file, LENGTH, [IDS])
    assert our_loss(models[family], tmp_path / "said.json", tmp_path) == pytest.approx(
        theirs, abs=TOLERANCE
    )


@pytest.mark.parametrize(
    ("family", "extra", "fault", "loads"),
    [
        ("qwen2", scaled(rope_freqs=RAMP), "will not load", False),
        ("llama", scaled(**TWO_LISTS), "will not load", False),
        ("llama", scaled(rope_freqs=RAMP[:4]), "must be 8 positive", False),
        ("llama", scaled("dynamic", 4.0), "no scaling of the type", False),
        ("llama", scaled("longrope", original=WINDOW), "no factors for its length", True),
        ("llama", scaled("linear", 0.25), "shortens the window", True),
    ],
)
def test_a_file_that_llama_cpp_refuses_or_misreads_has_a_fault(
    models, tmp_path, family, extra, fault, loads
):
    file = engines.write_gguf(models[family], tmp_path / "a.gguf", extra)
    assert fault in check(file, 1)["faults"][0]
    if engines.is_installed("llama.cpp"):
        words = [str(word) for word in (engines.LLAMA_CPP, file, LENGTH, 1, 2, 3)]
        assert (subprocess.run(words, capture_output=True, check=False).returncode == 0) == loads


def test_inspect_gives_a_file_the_figures_of_its_folder(models, tmp_path):
    file = engines.write_gguf(models["llama"], tmp_path / "a.gguf")
    of_file, of_folder = (
        ropesearch("inspect", "--model", one, "--target-length", "1k")
        for one in (file, models["llama"])
    )
    assert of_file.pop("original_length_source") != of_folder.pop("original_length_source")
    assert (of_file.pop("layers_without_rope"), of_folder.pop("layers_without_rope")) == (None, 0)
    assert of_file == of_folder
    assert (
        "for llama.cpp"
        in call(PROGRAM, "check", "--model", file, "--engine", "vllm", code=2).stderr
    )


@needs_llama_cpp
def test_a_split_file_is_read_and_exported_as_the_whole_one(models, tmp_path):
    model = models["llama"]
    whole = engines.write_gguf(model, tmp_path / "whole.gguf", scaled(rope_freqs=RAMP))
    call(TOOLS / "llama-gguf-split", "--split-max-tensors", 8, whole, tmp_path / "part")
    parts = sorted(tmp_path.glob("part-*"))
    assert check(parts[1]) | {"serve": ""} == check(whole) | {"serve": ""}
    assert parts[0].name in check(parts[1])["serve"]
    export(model, whole, tmp_path / "a.gguf")
    export(model, parts[-1], tmp_path / "b.gguf")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert (
        tmp_path / "b.Modelfile"
    ).read_text() == f'FROM "./b.gguf"\nPARAMETER num_ctx {LENGTH}\nPARAMETER repeat_penalty 1\n'
    lone = shutil.copy(parts[0], tmp_path / "lone.gguf")
    assert "in 3 parts" in export(model, lone, tmp_path / "no.gguf", 2).stderr
    parts[1].unlink()
    assert parts[1].name in export(model, parts[0], tmp_path / "no.gguf", 2).stderr


@needs_llama_cpp
@pytest.mark.parametrize(("scaling", "form"), [("linear:4", "linear"), ("ntk:4", "base")])
def test_a_family_without_lists_takes_the_other_closed_forms_too(models, tmp_path, scaling, form):
    model, out = models["qwen2"], tmp_path / "long.gguf"
    done = export(model, engines.write_gguf(model, tmp_path / "a.gguf"), out, scaling=scaling)
    assert f"in the {form} form" in done.stderr
    [theirs] = engines.mean_losses("llama.cpp", out, LENGTH, [IDS])
    assert theirs == pytest.approx(our_loss(model, scaling, tmp_path), abs=TOLERANCE)


@needs_llama_cpp
@pytest.mark.parametrize("family", ["granite", "ministral3"])
def test_a_vector_leaves_a_familys_multipliers_and_temperature(tmp_path, family):
    model = make_family(tmp_path / "model", family, attention_bias=False, mlp_bias=False)
    (model / "tokenizer.json").unlink()
    out = tmp_path / "long.gguf"
    export(model, engines.write_gguf(model, tmp_path / "a.gguf"), out, scaling="mrrope:4")
    [theirs] = engines.mean_losses("llama.cpp", out, LENGTH, [IDS])
    assert theirs == pytest.approx(our_loss(model, "mrrope:4", tmp_path), abs=TOLERANCE)


def changed(model, out, name, change):
    shutil.copytree(model, out)
    tensors = load_file(out / "model.safetensors")
    change(tensors[f"model.layers.1.{name}.weight"])
    save_file(tensors, out / "model.safetensors")
    return out


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wide enough for blocks of 256; and copies with one head's gain, and with a tuned matrix."""
    root = tmp_path_factory.mktemp("wide")
    model = make_model(root / "model", hidden_size=256, intermediate_size=256, head_dim=64)
    gained = changed(model, root / "gained", "self_attn.o_proj", lambda w: w[:, :64].mul_(1.1))
    tuned = changed(model, root / "tuned", "self_attn.v_proj", lambda w: w.add_(0.4 * w.flip(0)))
    return model, gained, tuned, engines.write_gguf(model, root / "f32.gguf")


@needs_llama_cpp
@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q6_K", "Q5_K", "Q5_0", "Q4_K", "Q4_0"])
def test_a_file_of_other_weights_is_refused_however_it_is_quantised(wide, tmp_path, kind):
    model, gained, tuned, plain = wide
    file = tmp_path / "quantised.gguf"
    call(TOOLS / "llama-quantize", "--pure", plain, file, kind, 1)
    assert "not known" not in export(model, file, tmp_path / "long.gguf").stderr
    assert "blk.1.attn_output.weight differs" in export(gained, file, tmp_path / "no", 2).stderr
    assert "blk.1.attn_v.weight differs" in export(tuned, file, tmp_path / "no", 2).stderr


@needs_llama_cpp
def test_a_type_that_is_not_expanded_is_said_to_be_unchecked(wide, tmp_path):
    call(TOOLS / "llama-quantize", "--pure", wide[3], tmp_path / "q.gguf", "Q3_K", 1)
    assert (
        "is not known that" in export(wide[0], tmp_path / "q.gguf", tmp_path / "long.gguf").stderr
    )


@needs_llama_cpp
def test_the_steps_that_are_printed_for_gains_give_the_scored_loss(tmp_path):
    run = tmp_path / "a run"
    small = ("--max-evals", 16, "--holdout-samples", 1, "--device", "cpu")
    ropesearch("demo", "--out", run, *small)
    asked = (PROGRAM, "export", run, "--gains", "--engine", "llama.cpp", "--out", "long.gguf")
    steps = re.findall("^  (.*)$", call(*asked, code=2, cwd=tmp_path).stderr, re.MULTILINE)
    fold, convert, finish = map(shlex.split, steps)
    call(PROGRAM, *fold[1:], cwd=tmp_path)
    engines.write_gguf(run / "model", tmp_path / convert[-1])
    assert "of other weights" in call(PROGRAM, *finish[1:], code=2, cwd=tmp_path).stderr
    shutil.copy(
        run / "model/config.json", shutil.copytree(tmp_path / convert[2], tmp_path / "plain")
    )
    engines.write_gguf(tmp_path / "plain", tmp_path / convert[-1])
    call(PROGRAM, *finish[1:], cwd=tmp_path)
    ids = random_ids(400)
    tokens = write_tokens(tmp_path / "tokens.jsonl", [ids])
    ours = our_losses(run / "model", tokens, "--scaling", run / "gains.safetensors")[0].mean()
    [theirs] = engines.mean_losses("llama.cpp", tmp_path / "long.gguf", 1024, [ids])
    assert theirs == pytest.approx(float(ours), abs=5e-3)  # The gains are rounded to fp16.
