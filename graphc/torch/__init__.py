"""Train and run PyTorch models as compiled programs. It needs the extra `graphc-compiler[torch]`.

A training loop becomes::

    step = compile_step(model, loss_fn, optimizer)
    for batch in loader:
        loss = step(batch)
"""

import importlib.util

from graphc.runtime.process import collector as _collector

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("graphc.torch needs PyTorch: pip install 'graphc-compiler[torch]'", name="torch")

with _collector.paused():
    from graphc.torch._functions import CompiledForward, CompiledStep, RecaptureWarning, compile_forward, compile_step

__all__ = ["CompiledForward", "CompiledStep", "RecaptureWarning", "compile_forward", "compile_step"]
