import copy

import pandas as pd
import pytest

import graphc
from graphc import sym
from graphc.io import FrameIter, Keys
from graphc.model import load_checkpoint, load_params, save_checkpoint
from graphc.module import Module

FRAME = pd.DataFrame({"item": [5, 6, 7, 8] * 4, "click": [1.0, 0.0, 1.0, 0.0] * 4})


def net():
    return sym.LogisticRegressionOutput(sym.KeyedTable("items", 1)[sym.Variable("item")], sym.Variable("click"))


def fitted(frame=FRAME, column="item", **options):
    model = Module(net(), ["item"])
    model.fit(FrameIter(frame, {"item": Keys(column)}, "click", 8), num_epoch=2, progress=False, **options)
    return model


def bound(**options):
    model = Module(net(), ["item"])
    model.bind([("item", (8,))], for_training=False, **options)
    return model


def after(call):
    call(model := bound())
    return model


def saved(prefix, *arguments):
    save_checkpoint(f"{prefix}-again", 0, *arguments)
    return Module.load(f"{prefix}-again", 0)


WAYS = {
    "do_checkpoint": lambda model, prefix: Module.load(prefix, 2),
    "load_params": lambda model, prefix: after(lambda new: new.load_params(f"{prefix}-0002.params")),
    "the function load_params": lambda model, prefix: after(lambda new: new.set_params(*load_params(prefix, 2))),
    "get_params": lambda model, prefix: after(lambda new: new.set_params(*model.get_params())),
    "shared_module": lambda model, prefix: bound(shared_module=model),
    "loaded and saved": lambda model, prefix: saved(prefix, *load_checkpoint(prefix, 2)),
    "copies": lambda model, prefix: saved(prefix, model.symbol, *copy.deepcopy(model.get_params())),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("columns") / "m"
    return fitted(epoch_end_callback=graphc.callback.do_checkpoint(prefix)), prefix


@pytest.mark.parametrize("way", WAYS)
def test_the_columns_come_along_with_the_parameters(way, trained):
    expected = trained[0].predict(FRAME[["item"]]).tolist()
    assert [0.5] not in expected  # which is what a key with no row gives
    assert WAYS[way](*trained).predict(FRAME[["item"]]).tolist() == expected


def test_only_all_of_the_parameters_replace_a_modules_own_columns(trained):
    other = Module(net() + sym.Variable("bias", shape=(1,)), ["item"], ["click"])
    other.fit(FrameIter(FRAME.rename(columns={"item": "sku"}), {"item": Keys("sku")}, "click", 8), num_epoch=0)
    other.set_params(*trained[0].get_params(), allow_missing=True)
    assert other.columns["item"].columns == "sku"
    other.set_params({**trained[0].get_params()[0], "bias": [0.0]})
    assert other.columns["item"].columns == "item"
