import html
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphc import sym
from graphc._explain.records import ShardRecord
from tests.support import explained_models

SVG = "{http://www.w3.org/2000/svg}"
ODD = '<b>"a\\N&amp;\x1b[31m\n$x{y}'


def odd_names():
    return sym.exp(sym.Variable(ODD, stype="csr", shape=(2, 3)), name="</script><i>").explain()


def boxes(svg):
    found = []
    for group in ElementTree.fromstring(svg).iterfind(f".//{SVG}g[@data-nodes]"):
        x, y = map(float, re.findall(r"[-\d]+", group.get("transform")))
        frame = group.find(f"{SVG}rect[@class='frame']")
        words = [text.text for text in group.iter(f"{SVG}text")]
        found.append((x, y, x + float(frame.get("width")), y + float(frame.get("height")), words))
    return found


def test_text_is_aligned_and_has_no_colour():
    text = str(explained_models.three_fallbacks())
    rows = text.split("Forward\n")[1].split("\n\n")[0].splitlines()
    assert len(rows) == 17 and len({len(row) for row in rows}) == 1 and "\x1b" not in text


def test_every_key_of_the_json_is_in_the_manual():
    found = explained_models.many_tables(4)
    report = explained_models.three_fallbacks().fallbacks
    report.table_scans = found.table_scans
    found = replace(
        found,
        fallbacks=report,
        rewrites=explained_models.factorization_machine().rewrites,
        sharding=(ShardRecord("table0", "split", 1, 2),),
    )
    document = json.loads(found.to_json())
    assert document["version"] == 1 and document["nbytes"] == found.nbytes
    records = [v[0] for key, v in document.items() if isinstance(v, list) and key != "choices"]
    keys = {*document, *document["memory"], *(key for record in records for key in record)}
    manual = (Path(__file__).parents[3] / "docs/reports.md").read_text()
    assert not [key for key in keys if f"`{key}`" not in manual]


def test_sharding_is_shown_only_when_there_is_some():
    alone = explained_models.many_tables(2)
    shared = replace(alone, sharding=(ShardRecord("table0", "split", 32000, 1500),))
    assert re.search(r"table0 +split +32.0 kB +1.5 kB", str(shared)) and "Sharding" in shared.to_html()
    assert "Sharding" not in str(alone) and "sharding" not in json.loads(alone.to_json())


def test_names_are_escaped_in_every_format():
    found = odd_names()
    assert json.loads(found.to_json())["nodes"][0]["name"] == ODD
    for text in (str(found), str(found.fallbacks), found.why(ODD)):
        assert "\x1b" not in text and "\\x1b[31m\\n$x{y}" in text
    for markup in (found.to_html(), found.to_svg(), found.fallbacks._repr_html_(), found.fallbacks[0]._repr_html_()):
        assert '<b>"a' not in markup and "<i>" not in markup and "&lt;/script&gt;&lt;i&gt;" in markup
    assert boxes(found.to_svg())[1][4][0] == "</script><i>"


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_the_names_as_they_are():
    drawn = subprocess.run(["dot", "-Tsvg"], input=odd_names().to_dot(), capture_output=True, text=True, check=True)
    words = [text.text for text in ElementTree.fromstring(drawn.stdout).iter(f"{SVG}text")]
    assert '<b>"a\\N&amp;\\x1b[31m\\n$x{y}' in words and "! fallback 24 B" in words


def test_dot_has_each_node_and_edge():
    found = explained_models.three_fallbacks()
    assert found.to_dot().count("label=") == 16 and found.to_dot().count("->") == 15


@pytest.mark.parametrize("build", [explained_models.factorization_machine, explained_models.many_tables])
@pytest.mark.slow
def test_boxes_do_not_overlap_and_inputs_lie_above_their_users(build):
    found = build()
    drawn = boxes(found._picture().svg(found._picture().singles()))
    for k, (left, top, right, bottom, _) in enumerate(drawn):
        assert all(drawn[j][3] < top for j in found.nodes[k].inputs)
        assert all(b[2] <= left or right <= b[0] or b[3] <= top or bottom <= b[1] for b in drawn[:k])


def test_a_deep_graph_stays_narrow():
    h = sym.Variable("x")
    for _ in range(40):
        h = sym.FullyConnected(h, num_hidden=2)
    assert float(ElementTree.fromstring(h._repr_svg_()).get("width")) < 1000


@pytest.mark.slow
def test_like_tables_are_one_stack_and_the_odd_one_stands_apart():
    names = {words[0]: words for *_, words in boxes(explained_models.many_tables(6).to_svg())}
    assert "grad: row_sparse" in names["table0 +4 more"] and "grad: dense" in names["table5"]


def test_a_notebook_gets_the_page_in_a_frame():
    found = explained_models.three_fallbacks()
    assert html.unescape(re.search('srcdoc="([^"]*)"', found._repr_html_())[1]) == found.to_html()


def test_a_symbol_without_shapes_draws_itself_in_a_notebook():
    net = sym.FullyConnected(sym.square(sym.Variable("x", stype="csr"), name="s"), num_hidden=2, name="fc")
    drawn = {words[0]: words[1:] for *_, words in boxes(net._repr_svg_())}
    assert drawn["s"] == ["square", "csr"] and drawn["fc"] == ["FullyConnected", "dense"]
