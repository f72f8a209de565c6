"""The code, and the rough cost, of each kind of step."""

from __future__ import annotations

from graphc.runtime.codegen import analysis, kernel, matrices
from graphc.runtime.codegen.function import Generated
from graphc.runtime.ir.expr import Dim
from graphc.runtime.ir.loops import Kernel, Product, Step
from graphc.runtime.process.target import Target


def generate(step: Step, target: Target, checked: bool) -> Generated:
    if isinstance(step, Kernel):
        return kernel.generate(step, target, checked)
    if isinstance(step, Product):
        return matrices.product(step, target, checked)
    return matrices.transposition(step, target, checked)


def nanoseconds(step: Step) -> Dim:
    return analysis.nanoseconds(step) if isinstance(step, Kernel) else matrices.nanoseconds(step)
