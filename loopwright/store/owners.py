"""Which owners of runs are alive, according to the operating system.

An owner is a random number, and lives for as long as it holds the lock on that byte of one empty file. Nobody else
knows the number before it is locked, and readers take shared locks, so looking never gets in anyone's way.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
from io import FileIO
from pathlib import Path

from loopwright.core.base.errors import StoreError

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _FAIL_IMMEDIATELY, _EXCLUSIVE, _LOCK_VIOLATION = 1, 2, 33

    class _Overlapped(ctypes.Structure):
        _fields_ = (("status", ctypes.c_size_t * 2), ("offset", ctypes.c_uint64), ("event", wintypes.HANDLE))

    def _try_lock(file: FileIO, byte: int, *, shared: bool) -> bool:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
        flags = _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE)
        if _kernel.LockFileEx(handle, flags, 0, 1, 0, ctypes.byref(_Overlapped(offset=byte))):
            return True
        if (code := ctypes.get_last_error()) != _LOCK_VIOLATION:
            raise ctypes.WinError(code)
        return False

    def _unlock(file: FileIO, byte: int) -> None:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
        _kernel.UnlockFileEx(handle, 0, 1, 0, ctypes.byref(_Overlapped(offset=byte)))

else:
    import fcntl

    # Unlike `flock`, these locks belong to the process, so a forked child does not keep them alive.
    def _try_lock(file: FileIO, byte: int, *, shared: bool) -> bool:
        try:
            fcntl.lockf(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def _unlock(file: FileIO, byte: int) -> None:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, byte)


class Owners:
    """One lock file. A process must open it only once, since closing any handle on it drops all its POSIX locks."""

    def __init__(self, path: Path) -> None:
        self.mutex = threading.Lock()
        self.here: set[int] = set()
        """The owners that live in this process."""
        self._path = path
        self._file: FileIO | None = None

    def add(self) -> int:
        """Make an owner that lives until it is removed or this process ends."""
        with self.mutex:
            while True:
                owner = int.from_bytes(os.urandom(6))
                if owner not in self.here and self._lock(owner, shared=False):
                    self.here.add(owner)
                    return owner

    def remove(self, owner: int) -> None:
        """End an owner, if it lives in this process."""
        with self.mutex:
            if owner in self.here:
                self.here.remove(owner)
                _unlock(self._open(), owner)

    def is_alive(self, owner: int) -> bool:
        """Whether `owner` lives in any process. A negative number stands for none."""
        if owner < 0:
            return False
        with self.mutex:
            if owner in self.here or not self._lock(owner, shared=True):
                return True
            _unlock(self._open(), owner)
            return False

    def close(self) -> None:
        """Close the lock file."""
        with self.mutex:
            self.here.clear()
            if self._file is not None:
                self._file.close()
                self._file = None

    def _open(self) -> FileIO:
        if self._file is None:
            self._file = FileIO(self._path, "a+")
        return self._file

    def _lock(self, byte: int, *, shared: bool) -> bool:
        try:
            return _try_lock(self._open(), byte, shared=shared)
        except OSError as error:
            raise StoreError(
                f"Cannot lock {self._path}: {error.strerror}. Keep the store in a writable folder on a local disk."
            ) from error
