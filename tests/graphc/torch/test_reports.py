import warnings

import pytest
import torch
from torch import nn

import graphc
from graphc.torch import compile_step
from tests.support.twins import Clicks, click_loss, clicks, sgd


class Fields(nn.Module):
    def __init__(self, heights):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(height, 8) for height in heights)

    def forward(self, ids):
        return sum(table(ids[:, k]) for k, table in enumerate(self.tables)).square().mean()


IDS = torch.zeros(4, 5, dtype=torch.int64)


def test_the_sweeps_of_many_tables_are_one_warning_with_the_line_and_a_remedy():
    model = Fields([50_000, 40_000, 10, 20, 30])
    step = compile_step(model, lambda model, ids: model(ids), torch.optim.Adam(model.parameters(), weight_decay=1e-3))
    with pytest.warns(graphc.FallbackWarning) as caught:
        step(IDS), step(IDS[:3])
    [warning], report = caught, step.fallback_report()
    assert warning.filename == __file__ and str(warning.message).strip() == str(report)
    first, small = str(report).split("\n\n")
    assert "table(ids[:, k])" in first and "lazy_update=True to compile_step" in first
    assert "The same holds for tables.1.weight: 3.8 MB" in first
    assert small == "3 small fallbacks, for tables.4.weight, tables.3.weight, tables.2.weight: 5.8 kB in all."
    assert [record.nbytes for record in report] == [3 * 32 * height for height in (50_000, 40_000, 30, 20, 10)]


def test_small_tables_give_no_warning_and_the_policy_error_still_refuses_them():
    model = Fields([10])
    step = compile_step(model, lambda model, ids: model(ids), torch.optim.Adam(model.parameters(), weight_decay=1e-3))
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError, match="tables.0.weight"):
        step(IDS)
    with warnings.catch_warnings(action="error"):
        step(IDS)


def penalized(model, ids):
    return model(ids) + model.tables[0].weight.square().sum()


def test_a_penalty_on_a_whole_table_is_cited_at_its_line_in_the_loss():
    model = Fields([50_000])
    step = compile_step(model, penalized, sgd(model))
    [scan] = step.fallback_report(IDS).table_scans
    assert scan.table == "tables.0.weight" and scan.location == f"{__file__}:{penalized.__code__.co_firstlineno + 1}"
    assert "weight_decay" in scan.remedy
    assert step.storage_types()["grad(tables.0.weight)"] == "default"


def test_explain_and_profile_describe_the_last_call():
    model = Clicks()
    step = compile_step(model, click_loss, sgd(model))
    with pytest.raises(graphc.InvalidValueError, match="nothing has been compiled yet"):
        step.explain()
    step(*clicks(0))
    explanation = step.explain()
    assert "twins.py" in explanation.why("grad(table.weight)") and "aten.embedding" in explanation.to_html()
    assert len(step.profile()) == len(explanation.kernels)
