"""The release, and the number that two processes must share to talk."""

__version__ = "0.1.0"

PROTOCOL = 1
