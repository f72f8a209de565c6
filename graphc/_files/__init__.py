"""The formats of files that hold arrays: graphc's own, MXNet's and NumPy's. `arrays.py` chooses among them."""
