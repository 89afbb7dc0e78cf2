"""Options as users type them, and as they save them in INI files."""

import json
import os
import random
import subprocess

import pytest
from runs import MODEL, PROGRAM, ROOT, TEXTS, read, run, search, search_command, validate_command

QUICK = {"max_evals": None, "holdout_samples": None}


def ini(path, text):
    path.write_bytes(text.encode())
    return path


def plan(tmp_path, *files, **flags):
    command = search_command(tmp_path / "run", dry_run=True, json=True, **QUICK | flags)
    return json.loads(run([*command, *(f"--config={file}" for file in files)]).stdout)


def inspect(*words, code=0, **options):
    return run([PROGRAM, "inspect", "--json", *words], code, **options)


def test_later_files_win_and_flags_win_over_all(tmp_path):
    first = ini(tmp_path / "first.ini", "max-evals = 24\nalgorithm = longrope\n")
    second = ini(tmp_path / "second.ini", "max-evals = 70\n")
    both = plan(tmp_path, first, second)
    assert (both["evaluations"], both["method"]) == (70, "paper")
    assert plan(tmp_path, second, first)["evaluations"] == 24
    assert plan(tmp_path, first, second, max_evals=65)["evaluations"] == 65


def test_a_repeated_key_is_a_list_which_a_later_file_replaces(tmp_path):
    three = ini(tmp_path / "three.ini", "".join(f"data = {text}\n" for text in TEXTS[:3]))
    two = ini(tmp_path / "two.ini", "".join(f"data = {text}\n" for text in TEXTS[3:5]))
    assert plan(tmp_path, three, data=None)["documents"] == 3
    assert plan(tmp_path, three, two, data=None)["documents"] == 2


@pytest.mark.parametrize(
    "preset", sorted((ROOT / "configs/search").iterdir()), ids=lambda p: p.name
)
def test_every_preset_is_read(preset):
    assert "left to other" not in run([PROGRAM, "search", "--config", preset, "--help"]).stderr


def test_validate_reads_its_own_keys_of_a_searchs_file(tmp_path):
    file = ini(
        tmp_path / "search.ini",
        f"model = {MODEL}\ndata = {TEXTS[0]}\ntarget-length = 1k\nsamples = 1\nneedles = 4\n"
        f"out = {tmp_path / 'run'}\n",
    )
    own = {"model": None, "data": None, "config": file, "lengths": 256}
    done = run(validate_command(None, **own), 2)
    assert "left to other commands: needles, out, samples, target-length" in done.stderr
    assert "--out is required" in done.stderr

    ini(file, file.read_text() + f"[validate]\nout = {tmp_path / 'checked'}\n[export]\nout = x\n")
    run(validate_command(None, **own))
    assert read(tmp_path / "checked/summary.json")["finished"]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "text",
    [
        "; a comment\n[settings]\nmemory = 4G ; the card's\n# another\n",
        "memory = 4G  # the card's\n",
        "memory = '4G' # quoted\n",
        "# old Mac\rmemory = 4G\r",
        "\ufeff  MEMORY\u00a0=\u00a04 GB\u00a0\r\n\r\n",
        "--memory=4GiB",
        "memory = 1G\n[Inspect] ; its own\nmemory = 4G\n[bench]\nlength = 1k\n",
        "tflops = 600\n#" + "long " * 9999 + "\nmemory = 4G\n",
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it(tmp_path, text):
    found = inspect("--model", MODEL, "--config", ini(tmp_path / "a.ini", text))
    assert json.loads(found.stdout)["memory"] == 4 << 30


def test_underscores_and_the_home_folder(tmp_path):
    home = {"env": os.environ | {"HOME": str(MODEL.parent)}}
    file = ini(tmp_path / "a.ini", "model = ~/model\ntarget_length = 2k\n")
    expected = inspect("--model", MODEL, "--target-length", 2048).stdout
    assert inspect("--config", file, **home).stdout == expected
    assert inspect("--model=~/model", "--target-length=2k", **home).stdout == expected


@pytest.mark.parametrize(
    ("written", "wording"),
    [
        ("Ticket #{key} is {value}.", "Ticket #{key} is {value}."),
        ("Ticket #{key} is {value}; yes # a comment", "Ticket #{key} is {value}; yes"),
        ('"Ticket # {key} ; is {value}." ; a comment', "Ticket # {key} ; is {value}."),
        ("~/{key} = {value}.", "~/{key} = {value}."),
    ],
)
def test_a_wording_is_kept_whole(tmp_path, written, wording):
    file = ini(tmp_path / "a.ini", f"needle = {written}\nchat-suffix = \\n### Response:\n")
    search(tmp_path / "run", 75, config=file, time_limit=0)
    settings = read(tmp_path / "run/settings.json")
    assert (settings["needle"], settings["chat_suffix"]) == (wording, "\n### Response:")


def test_a_random_value_in_quotes_is_kept_whole(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        value = "x" + "".join(rng.choices("#;=[]' \t\\é:", k=rng.randrange(12)))
        comment = rng.choice(["", " ; a", "#b", '\t# "c"'])
        file = ini(tmp_path / "a.ini", f'memory = "{value}"{comment}\n')
        refusal = inspect("--model", MODEL, "--config", file, code=2).stderr
        assert f"--memory {value}: expected" in refusal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "\nmax-evels = 3",
            'a.ini:2: no command has the option "max-evels"; the nearest is "max-evals"',
        ),
        ("[validate]\nmax-evals = 3", 'a.ini:2: validate has no option "max-evals"'),
        ("\n\nmemory 4G", "a.ini:3: '=' character not found"),
        ("[inspect\n", "a.ini:1: unmatched '['"),
        ("memory = 4G\nmemory = 5G", "more than once"),
        ("config = b.ini", "give --config twice"),
        ("\n" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    assert cause in inspect("--config", ini(tmp_path / "a.ini", text), code=2).stderr


@pytest.mark.parametrize(
    ("ours", "others"),
    [
        ("vllm", ["vLLM"]),
        ("sglang", ["SGLang"]),
        ("llama.cpp", ["llama_cpp", "llama-server"]),
        ("tensorrt-llm", ["TensorRT-LLM", "trtllm"]),
        ("mlx", ["MLX", "mlx_lm"]),
        ("transformers", ["HF", "Transformers"]),
    ],
)
def test_an_engine_has_its_own_spellings(ours, others):
    for name in others:
        command = [PROGRAM, "check", "--json", "--model", MODEL, "--engine", name]
        found = subprocess.run(command, capture_output=True, check=False).stdout
        assert json.loads(found)["engine"] == ours


def test_flags_in_their_usual_spellings(tmp_path):
    usual = {"time_limit": "1:30:00", "max_memory": "4GB", "dtype": "torch.float32"}
    usual |= {
        "device": "CPU",
        "algorithm": "Auto",
        "max_short_loss": "5%",
        "target_length": "0.375K",
    }
    found, expected = plan(tmp_path, **usual), plan(tmp_path, max_short_loss=5)
    assert all(found[key] == expected[key] for key in ("passes", "bytes_per_worker", "method"))
    assert "the nearest is --text-field" in search(tmp_path, 2, **{"Text.Feild": "a"}).stderr


def test_lengths_are_a_list_and_not_grouped_digits(tmp_path):
    assert "comma" in run(validate_command(tmp_path, lengths="1,024"), 2).stderr
    done = run(validate_command(tmp_path, lengths=["128,", "0.25k"], tasks="none", json=True))
    assert json.loads(done.stdout)["lengths"] == [128, 256]
