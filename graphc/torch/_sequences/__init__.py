"""Captures recurrent layers and packed sequences, which `torch.export` would unroll or refuse, as loops."""

from graphc.torch._sequences.capturing import capturing_sequences

__all__ = ["capturing_sequences"]
