"""`lamina explain`, the profile, and values by name."""

import re
import shutil

import numpy as np
import pytest
from graphs import N, assert_same, random_array
from onnx_models import dense_layer

import lamina as lm
from lamina import f32, ops
from lamina.tools import cli, opt

ODD = "</script><script>document.title='taken'</script>"


@pytest.fixture
def model(tmp_path):
    net = dense_layer()
    net.output("Softmax", net.outputs.pop())
    for node, name in zip(net.nodes, ("product", ODD, "a.b", "scores"), strict=True):
        node.name = name
    return str(net.save(tmp_path / "model.onnx"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_click_leads_from_a_node_to_its_assembly(model, tmp_path):
    from playwright.sync_api import expect, sync_playwright  # `make cuda` goes without it

    report = tmp_path / "report.html"
    assert (
        cli.main(["explain", model, "-o", str(report), "--target", "x86_64-linux-gnu:haswell"]) == 0
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on(
            "request", lambda request: request.url.startswith("file:") or problems.append(request)
        )
        page.goto(report.as_uri())
        page.locator(".node", has_text="<script>").click()
        expect(page.locator("#details h2")).to_have_text(ODD)
        expect(page.locator(".node.peer")).to_have_count(3)
        expect(page.locator("#listing")).to_contain_text("pack(1)")
        page.get_by_role("button", name="Assembly").click()
        expect(page.locator("#listing")).to_contain_text("vfmadd")

        page.get_by_role("button", name="Passes").click()
        page.get_by_role("button", name="graph-expand").click()
        expect(page.locator(".removed").first).to_contain_text("graph.apply")
        expect(page.locator(".added").first).to_contain_text("graph.compute")
        for tab, text in (
            ("Kernels", "kernel0"),
            ("Memory", "f32[batch, 40]"),
            ("Options and times", "loop-vectorize"),
        ):
            page.get_by_role("button", name=tab).click()
            expect(page.locator("main")).to_contain_text(text)
        assert (page.title(), problems) == ("model.onnx, explained by Lamina", [])


def test_the_text_form_with_a_back_end(model, capsys):
    assert cli.main(["explain", model, "--backend", "c", "--size", "batch=2"]) == 0
    text = capsys.readouterr().out
    for part in (
        "c_region0 on c: product",
        "int c_region0(",
        "## After partition-match",
        "Assembly:",
    ):
        assert part in text


def test_the_profile_has_the_models_names(model, capsys):
    assert cli.main(["bench", model, "--profile", "--seconds", "0", "--size", "batch=64"]) == 0
    rows = {
        line.split()[4].rstrip(","): line.split()
        for line in capsys.readouterr().out.splitlines()[1:-1]
    }
    assert set(rows) == {"product", "scores"}
    assert rows["product"][-1] == "a.b"
    assert all(float(row[2]) > 0 for row in rows.values())


def test_a_models_values_by_their_own_or_their_nodes_name(model):
    x, w = random_array((3, 16)), random_array((16, 40))
    product, biased = lm.compile(model, outputs=["product", "Add1_0"])(x)
    assert_same(product, x @ w)
    assert_same(biased, x @ w + random_array(40, seed=1))
    with pytest.raises(
        lm.CompileError, match="no value or node named 'produce'; did you mean 'product'"
    ):
        lm.compile(model, outputs=["produce"])


def test_a_graphs_values_by_their_variables_names():
    @lm.graph
    def graph(x: f32[N]):
        step_1 = ops.exp(x)
        step_2 = step_1 + 1
        return step_2 * 2

    x = random_array(3)
    assert_same(lm.compile(graph, outputs=["step_1"])(x), np.exp(x))
    assert_same(lm.compile(graph, outputs=["step_2"])(x), np.exp(x) + 1)


def test_opt_lists_the_passes_and_prints_after_each(model, capsys):
    assert opt.main(["--list-passes"]) == 0
    assert re.search("graph-fuse +Substitutes views", capsys.readouterr().out)
    assert opt.main([model, "-p", "graph-expand,lamina-lower{to=loop}", "--print-after-all"]) == 0
    printed = capsys.readouterr().err
    assert printed.startswith("// ----- after graph-expand")
    assert "loop.lanes" in printed.partition("after loop-vectorize")[2]
