"""The one compiled function. Every front end makes a graph and hands it to `Compiled`: see `compiled.py`."""
