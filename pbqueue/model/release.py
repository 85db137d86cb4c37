"""The package's version."""

RELEASE = "0.2.0"
