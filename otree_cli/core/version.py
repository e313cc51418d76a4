"""The release's number, which the build reads from here."""

__version__ = "0.3.0"
