"""Scratch folders for unfinished work. They may hold users' texts, so each run removes those of killed runs."""

import glob
import hashlib
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# Each folder has a lock file beside it, which is made before it and removed after it.
LOCKS = ".partial-*.lock"
_THIS_MACHINE = f".partial-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]}-"
_SECONDS_KEPT_FOR_OTHER_MACHINES = 24 * 3600


@contextmanager
def scratch_folder(parent: str | Path | None = None) -> Iterator[Path]:
    """Yield a private folder in `parent`, or else in the system's temporary folder, and remove it afterwards."""
    parent = Path(parent or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    folder = parent / f"{_THIS_MACHINE}{secrets.token_hex(8)}"
    with _removing(folder, wait=True):
        folder.mkdir(mode=0o700)
        yield folder


def remove_abandoned(parent: str | Path | None = None, pattern: str = LOCKS) -> None:
    """Remove the scratch folders of dead processes, which are those whose locks are free."""
    parent = Path(parent or tempfile.gettempdir())
    # Unlike `Path.glob`, this tolerates a folder that another process removes meanwhile.
    for lock_file in (parent / name for name in glob.glob(pattern, root_dir=parent, recursive=True)):
        with suppress(OSError):  # It is in use, or another user's, or gone already.
            # Some shared file systems do not show one machine's locks to another.
            is_old = time.time() - lock_file.stat().st_mtime > _SECONDS_KEPT_FOR_OTHER_MACHINES
            if lock_file.name.startswith(_THIS_MACHINE) or is_old:
                with _removing(lock_file.with_suffix(""), wait=False):
                    pass


@contextmanager
def _removing(folder: Path, wait: bool) -> Iterator[None]:
    """Hold a scratch folder's lock, and at the end remove both."""
    lock_file = folder.with_name(f"{folder.name}.lock")
    # The page's generators may end in another thread than they began in.
    with FileLock(lock_file, timeout=-1 if wait else 0, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            if not folder.exists():
                with suppress(OSError):  # Windows keeps a file that is open, and the lock's release removes it.
                    lock_file.unlink()
