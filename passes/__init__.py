"""The compiler: the IR, the operators and the passes. This layer is private."""
