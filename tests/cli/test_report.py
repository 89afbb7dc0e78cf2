"""report.html, as a browser draws it."""

import html
import os
import re
import shlex
import shutil

from runs import (
    MODEL,
    PROGRAM,
    ROOT,
    edited_model,
    read,
    run,
    search,
    search_command,
    start_evolving,
    validate_command,
)


def commands(page):
    return [shlex.split(html.unescape(text)) for text in re.findall("<pre>(.*?)</pre>", page)]


def test_the_charts_draw_and_each_next_command_works(copy, drawn, tmp_path):
    run([PROGRAM, "report", copy])
    page = drawn(copy)
    assert f"<h1>{read(copy / 'summary.json')['decision']['headline']}</h1>" in page
    lines = [points.split() for points in re.findall('<polyline points="(.*?)"', page)]
    assert page.count("<svg") == 4
    assert [len(line) for line in lines[:5]] == [32] * 5
    assert "NaN" not in page
    assert "critical dimension" in page
    assert f"They speak only for {read(copy / 'summary.json')['holdout_documents'][0]}." in page
    assert f"{read(copy / 'summary.json')['holdout']['yarn']:.4f}" in page

    run([PROGRAM, *commands(page)[0][1:], "--tasks", "passkey", "--samples", 10])
    page = drawn(copy)
    assert page.count('<table class="heat">') >= 2
    assert "<h1>Ready to serve up to 384 tokens.</h1>" in page
    run([PROGRAM, *commands(page)[0][1:]], cwd=tmp_path)
    assert (tmp_path / "long-model/config.json").exists()


def test_a_failure_and_the_validations_before_it_are_drawn(copy, drawn):
    out = copy / "validation"
    run(validate_command(out, scaling=copy, tasks="passkey", require_length=512, samples=2), 1)
    run(validate_command(out, scaling="yarn:2", tasks="passkey"))
    page = drawn(copy)
    assert "too few to decide" in re.search('class="bad">Failed: (.*?)</p>', page)[1]
    assert f"An earlier validation, of {copy}</summary>" in page
    search(copy, max_evals=40)
    assert f"A stale validation, of {copy}</summary>" in drawn(copy)


def test_needles_that_were_left_out_are_no_setting(tmp_path, drawn):
    search(tmp_path / "run", model=ROOT / "results/second-model", target_length=256, max_evals=1)
    page = drawn(tmp_path / "run")
    assert "Retrieval was not measured" in page
    assert "<td>seed</td>" in page
    assert "<td>needles</td>" not in page


def test_rivals_on_top_of_a_shipped_scaling_are_drawn(tmp_path, drawn):
    shipped = {"rope_type": "linear", "factor": 1.1, "rope_theta": 1000}
    search(
        tmp_path / "run", model=edited_model(tmp_path / "m", rope_parameters=shipped), max_evals=1
    )
    assert drawn(tmp_path / "run").count("</i>YaRN on top") == 3


def test_a_model_named_script_stays_text(tmp_path, drawn):
    name = "<script>document.write('X' + 'SS')</script><img src=x>'$(a)"
    model = shutil.copytree(MODEL, tmp_path / name)
    scaling = tmp_path / "=<b>.json"
    scaling.write_text('{"rope_type": "linear", "factor": 2}')
    search(tmp_path / "run", model=model, max_evals=1)
    run(
        validate_command(tmp_path / "out", model=model, scaling=scaling.name, tasks="passkey"),
        cwd=tmp_path,
    )
    for folder in ("run", "out"):
        page = drawn(tmp_path / folder)
        assert html.escape(name, quote=False) in page
        assert not re.search("<script|<img|<b>|XSS", page)
        assert os.fspath(model) in commands(page)[-1]
    assert "\n'=<b>.json," in (tmp_path / "out/matrix.csv").read_text()


def test_a_running_search_has_a_report(tmp_path, drawn):
    out = tmp_path / "run"
    process = start_evolving(search_command(out, max_evals=5000), out)
    run([PROGRAM, "report", out])
    assert "No decision yet" in drawn(out)
    process.terminate()
    assert process.wait() == 75
    assert drawn(out).count("<svg") == 2
