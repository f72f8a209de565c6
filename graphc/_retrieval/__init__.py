"""Search of a catalogue by the product of vectors."""
