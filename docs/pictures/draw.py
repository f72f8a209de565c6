"""Writes docs/report.txt and docs/graph.svg, the README's report and picture, from the model beside this file."""

import os
import runpy
from pathlib import Path

import graphc

os.chdir(Path(__file__).parent)  # so that the report cites model.py by its short name
net = runpy.run_path("model.py")["net"]
explanation = net.explain(optimizer=graphc.optimizer.AdaGrad(), x=(1024, 1_000_000), ids=(1024, 20))
Path("../report.txt").write_text(f"{explanation.fallbacks}\n", "utf-8")
Path("../graph.svg").write_text(f"{explanation.to_svg()}\n", "utf-8")
