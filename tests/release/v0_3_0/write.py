"""Writes the files that pin 0.3.0: those of 0.2.0's samples in its formats, and its own. They are never written again.

From the repository's root, with mpiexec on the path, PyTorch installed, and the release's code:

    PYTHONPATH=. python tests/release/v0_3_0/write.py NEW_FOLDER
"""

import sys
from pathlib import Path

from graphc import nd, sym
from tests.release import writing
from tests.release.v0_2_0 import write as second
from tests.release.writing import plain

samples = writing.load_samples("v0_3_0")


def write_sequences():
    samples.sequence_symbol().save("sequences.json")
    block = samples.sequence_block()
    predicted = plain(block(nd.array(second.samples.BLOCK_IDS, dtype="int64")))
    second.samples.export(block, "blocks/sequences")
    return {"sequences": samples.evaluated(sym.load("sequences.json")), "sequence block predicts": predicted}


def write_columns():
    module = samples.trained_on_frame()
    module.save_checkpoint("checkpoints/lists", 1)
    return {"predicted lists": plain(module.predict(samples.list_frame()))}


if __name__ == "__main__":
    second.write_all(Path(sys.argv[1]), samples, write_sequences, write_columns)
