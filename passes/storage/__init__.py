"""Gives each core node its storage, and inserts the conversions that this needs."""
