import pytest

import graphc
from graphc import sym


def test_the_innermost_setting_wins_in_either_spelling():
    with graphc.AttrScope(__lr_mult__="2", group="outer"):
        with graphc.AttrScope(lr_mult="3"):
            inner = [sym.var("a"), sym.var("b", lr_mult=4), sym.var("c", attr={"lr_mult": "5"})]
        outer = sym.var("d")
    assert [float(v.attr("lr_mult")) for v in (*inner, outer)] == [3, 4, 5, 2]
    assert inner[0].attr("group") == "outer" and sym.var("e").list_attr() == {}


def test_a_scoped_multiplier_scales_the_step_of_a_layers_weight():
    x = sym.var("x")
    with graphc.AttrScope(lr_mult="0.25"):
        net = sym.MakeLoss(sym.FullyConnected(x, num_hidden=1, no_bias=True, name="fc"))
    exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1), x=(1, 2))
    exe.arg_dict["fc_weight"][:] = 0
    exe.step(x=[[4, 8]])
    assert exe.arg_dict["fc_weight"].tolist() == [[-1, -2]]


def test_an_error_closes_the_scope():
    with pytest.raises(graphc.InvalidTypeError, match="strings"), graphc.AttrScope(group="a"):
        graphc.AttrScope(lr_mult=2)
    assert sym.var("x").attr("group") is None
