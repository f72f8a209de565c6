"""What the compiler hands to the runtime: scalar expressions and loop programs."""
