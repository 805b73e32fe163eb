"""The settings of glibc's allocator under which sums over rows run fastest."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """This cannot be undone, so it is only for the processes that distridge starts.

    Left alone, glibc may map each tile's arrays afresh, and faulting those pages in takes longer than the
    arithmetic. These are the thresholds that it would adapt to at best.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**26)
