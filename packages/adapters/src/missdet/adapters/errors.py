"""Why a method may stop before its end."""


class AccessError(Exception):
    """A method asked for data that its declared access does not cover."""


class DivergedError(Exception):
    """A loss or a gradient stopped being finite."""
