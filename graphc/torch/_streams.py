"""Random streams other than PyTorch's own. A capture would keep their first draw for ever."""

from __future__ import annotations

import pickle
import random
from typing import Any

import numpy as np
import torch

KINDS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


class Stream:
    """A generator, or the module `random` or `numpy.random`, at the place where it is now."""

    def __init__(self, generator: Any, path: str) -> None:
        self._generator, self.path = generator, path
        self._start = self._state()

    def _state(self) -> Any:
        generator = self._generator
        if isinstance(generator, np.random.Generator):
            return generator.bit_generator.state
        if isinstance(generator, torch.Generator):
            return generator.get_state().numpy()
        return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()

    def has_moved(self) -> bool:
        return pickle.dumps(self._state()) != pickle.dumps(self._start)

    def rewind(self) -> None:
        generator = self._generator
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = self._start
        elif isinstance(generator, torch.Generator):
            generator.set_state(torch.from_numpy(self._start))
        else:
            (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(self._start)


def global_streams() -> list[Stream]:
    return [Stream(random, "random"), Stream(np.random, "numpy.random")]
