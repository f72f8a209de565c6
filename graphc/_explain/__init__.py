"""What the compiler decided, for users to read: as records, text, JSON, dot, a picture and a page."""

from graphc._explain.describe import draw_symbol, explain
from graphc._explain.described import Described
from graphc._explain.explanation import Explanation
from graphc._explain.profile import Profile, measure

__all__ = ["Described", "Explanation", "Profile", "draw_symbol", "explain", "measure"]
