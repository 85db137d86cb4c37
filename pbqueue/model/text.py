"""Users' text on its way to a terminal."""


def printable(text: str) -> str:
    """One line that cannot steer a terminal: control characters appear as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
