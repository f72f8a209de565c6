import importlib

import pytest

import graphc
from tests.support import child


def test_importing_graphc_leaves_out_the_slow_and_the_optional_packages():
    slow = ["mpi4py", "numba", "pandas", "scipy.linalg", "scipy.optimize", "tqdm"]
    code = f"""
        import sys, scipy.sparse

        slow = set({slow}) - set(sys.modules)  # older versions of scipy.sparse import scipy.linalg themselves
        import graphc

        print(sorted(slow & set(sys.modules)))
    """
    assert child.run(code).strip() == "[]"


def test_on_windows_the_import_says_in_one_line_that_it_needs_wsl():
    code = """
        import os, sys

        sys.platform = "win32"
        del os.uname, os.register_at_fork
        try:
            import graphc
        except ImportError as error:
            print(error)
    """
    [line] = child.run(code).splitlines()
    assert "WSL" in line


@pytest.mark.parametrize(
    ("name", "advice"),
    [("operator", "MakeLoss"), ("profiler", "profile")],
)
def test_what_is_out_of_scope_says_what_to_use(name, advice):
    with pytest.raises(graphc.UnsupportedError, match=advice):
        getattr(graphc, name)
    with pytest.raises(ImportError, match=advice):
        importlib.import_module(f"graphc.{name}.inner")


def test_an_operator_that_is_absent_gets_advice_in_place_of_the_nearest_name():
    with pytest.raises(AttributeError, match="MakeLoss"):
        graphc.sym.Custom(op_type="weighted_loss")
    assert [name for name in graphc._calling.absent.OPERATORS if hasattr(graphc.nd, name)] == []


def test_mxnets_names_are_aliases():
    assert graphc.nd is graphc.ndarray and graphc.init is graphc.initializer
    assert graphc.base.MXNetError is graphc.GraphcError


def test_every_exported_name_exists_and_others_do_not():
    for module in (graphc, graphc.nd, graphc.nd.sparse, graphc.nd.random, graphc.random, graphc.init):
        assert [name for name in module.__all__ if not hasattr(module, name)] == []
        assert not hasattr(module, "no_such_name")


@pytest.mark.parametrize("name", ["viz", "profiler"])
def test_a_module_that_is_out_of_scope_is_no_attribute(name):
    assert not hasattr(graphc, name) and getattr(graphc, name, None) is None


@pytest.mark.parametrize("error", [graphc.UnsupportedError, ImportError])
@pytest.mark.parametrize(
    ("statement", "advice"), [("from graphc import viz", "explain"), ("import graphc.operator", "MakeLoss")]
)
def test_importing_what_is_out_of_scope_keeps_the_advice(statement, advice, error):
    with pytest.raises(error, match=advice):
        exec(statement)
