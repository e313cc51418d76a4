"""Learn decision policies from partial feedback."""

__version__ = "0.1.0"
