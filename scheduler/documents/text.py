"""Text from objects can neither forge a line nor drive a terminal."""


def printable(text: str) -> str:
    """Spell out control and invisible characters, line breaks included."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
