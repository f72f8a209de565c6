"""What the compiler decided, for users to read: as records, text, JSON, dot, a picture and a page."""

from graphc._explain.describe import draw_symbol, explain_executor, explain_setup
from graphc._explain.profile import profile_executor

__all__ = ["draw_symbol", "explain_executor", "explain_setup", "profile_executor"]
