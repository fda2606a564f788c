"""Writes that leave the old file or the new one, and never a part of either."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which replaces `path` if the block ends without error.

    The hidden path keeps the suffix, for writers that choose a format by it. Missing parent
    folders are made.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with write_atomically(f"{folder}/note.txt") as draft:
    ...         _ = draft.write_text("whole")
    ...     os.listdir(folder)
    ['note.txt']
    """
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        yield draft
        # Without this a power cut can leave the new name on an empty file.
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
