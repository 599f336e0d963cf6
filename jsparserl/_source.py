"""The library's own source files. They are read on import, since Python keeps what it loaded."""

from pathlib import Path


def read() -> dict[str, bytes]:
    """Each file's content as it is now, by its path in the package."""
    root = Path(__file__).parent
    # Editors keep locks and copies under names such as .#fqi.py, which Python cannot import.
    files = sorted(x.relative_to(root) for x in root.rglob("*.py"))
    return {
        file.as_posix(): (root / file).read_bytes()
        for file in files
        if not any(part.startswith(".") for part in file.parts)
    }


ON_IMPORT = read()
