"""The manual's recipe for another language gives graphc's keys."""

import json
import random
import re
import shutil
import subprocess

import pyarrow as pa
import pytest

from graphc.io import FrameIter, Keys
from tests.support.child import ROOT

PIECES = [*"00019..+- \t\n\xa0eé東😀", "e\u0301", "\u2003", "True", "FALSE", "true", "12345678901234567890"]
MAIN = """
const values = JSON.parse(require("fs").readFileSync(0, "utf8"));
for (const value of values) {
  const k = key("sité", value);
  console.log(`${k} ${1n + (BigInt.asUintN(64, k) % 999n)}`);
}
"""


@pytest.mark.skipif(not shutil.which("node"), reason="it needs Node.js")
def test_the_javascript_of_the_manual_gives_the_same_keys_and_buckets():
    [source] = re.findall(r"```js\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    choices = random.Random(0)
    values = ["".join(choices.choices(PIECES, k=choices.randrange(6))) for _ in range(20_000)]
    values = [value for value in values if "e-" not in value]  # a fraction has to be spelt as the manual says
    printed = subprocess.check_output(["node", "-e", source + MAIN], input=json.dumps(values), text=True)
    columns = {"keys": Keys("sité"), "ids": Keys("sité", buckets=1000)}
    batch = next(FrameIter(pa.table({"sité": values}), columns, batch_size=len(values)))
    assert printed.splitlines() == [f"{k} {i}" for k, i in zip(*(x.tolist() for x in batch.data), strict=True)]
