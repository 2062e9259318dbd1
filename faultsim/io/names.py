"""Names as text. The command line needs this before it has imported numpy."""


def as_text(name: str) -> str:
    r"""A file's name or a command's word that can be printed: a byte that is not UTF-8 reads like \xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
