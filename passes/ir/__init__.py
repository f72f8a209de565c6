"""The three forms of a program (the user's graph, the core graph and primitives), and what every pass needs of them."""
