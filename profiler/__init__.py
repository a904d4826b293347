"""Measurement and analysis that know nothing of the tuning loop. Every module here is internal."""

__all__: list[str] = []
