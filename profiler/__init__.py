"""Measurement and analysis that know nothing of the tuning loop. Every module here is internal."""

__all__: list[str] = []


class Unavailable(Exception):
    """This machine cannot measure it. The message says why, and what would help."""
