"""The files that hold arrays: graphc's own format, MXNet's, and safe ways to open and replace them."""
