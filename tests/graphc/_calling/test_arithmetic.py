import pickle

from graphc import nd


def test_the_method_behind_an_operator_can_be_pickled():
    x = nd.array([1, 2])
    assert pickle.loads(pickle.dumps(x.__rsub__))(5).tolist() == [4, 3]
    assert pickle.loads(pickle.dumps(nd.NDArray.__lt__))(x, 2).tolist() == [1, 0]
