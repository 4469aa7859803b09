"""Pickles from the first release name this class."""


class LagWatch:
    """Its contents are dropped when such a pickle is loaded."""
