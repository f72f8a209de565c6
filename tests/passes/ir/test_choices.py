import pytest

from graphc import InvalidValueError, sym
from graphc.optimizer import SGD
from graphc.passes.ir.choices import CHOICES, without


def test_an_unknown_choice_is_an_error_at_bind_that_lists_them_all():
    with without("fuze"), pytest.raises(InvalidValueError, match="Did you mean 'fuse'") as caught:
        (sym.var("x") * 2).simple_bind(x=(2,))
    assert [name for name in CHOICES if name not in str(caught.value)] == []


def two_layers(width):
    rows = sym.Embedding(sym.var("ids"), input_dim=100, output_dim=width, name="table")
    return sym.relu(sym.FullyConnected(sym.relu(sym.FullyConnected(rows, num_hidden=width)), num_hidden=width))


@pytest.mark.parametrize("choice", CHOICES)
def test_explain_lists_a_choice_if_the_program_is_another_without_it(choice):
    net = two_layers(256)

    def explained(*off):
        with without(*off):
            found = net.simple_bind(ids=(512,), optimizer=SGD()).explain()
        return found.choices, [(kernel.kind, kernel.nbytes, kernel.schedule) for kernel in found.kernels]

    (listed, program), (others, other_program) = explained(), explained(choice)
    assert choice not in others
    assert (choice in listed) == (program != other_program)


def test_a_choice_is_taken_only_where_its_price_is_worth_paying():
    small, large = (two_layers(n).simple_bind(ids=(2 * n,), optimizer=SGD()).explain().choices for n in (2, 256))
    assert {"multiply_distinct_ids", "find_products", "partition_batches"} <= set(large) - set(small)
