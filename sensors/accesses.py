"""What the probe has seen of one process's files, checked as it is read."""

import numpy as np
from numpy.typing import NDArray

from ..core.text import decode
from ..probe.page import ACCESS, FILES, PAST_WINDOWS, ROUTE_STEPS, WINDOW, Page

_STEP_MASK = np.uint64(2**56 - 1)


class Accesses:
    """The reads and writes that one process's probe has logged."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self.paths: dict[int, str] = {}
        """By each file's place in the page."""
        self._steps_taken = 0

    def find_files(self, used: int) -> None:
        if len(self.paths) < min(used, FILES):
            files = self._page.files
            # Threads may finish their places out of order. Untouched places cost no memory until they are
            # read.
            for index in np.flatnonzero(files["ready"][: used + 4]).tolist():
                if index not in self.paths:
                    self.paths[index] = decode(bytes(files["path"][index]).partition(b"\0")[0])

    def window(self, index: int) -> NDArray[np.void]:
        """A file's latest accesses, oldest first."""
        files = self._page.files
        accesses, ring = int(files["accesses"][index]), files["window"][index]
        oldest = accesses % WINDOW if accesses > WINDOW else 0
        return np.concatenate([ring[oldest:], ring[:oldest]], dtype=ACCESS)

    def history(self, index: int) -> NDArray[np.void]:
        """Windows that are spread evenly over a file's accesses, as keep_window in files.c leaves them."""
        windows, every = int(self._page.files["accesses"][index]) // WINDOW, 1
        while windows > every * PAST_WINDOWS:
            every *= 2
        # The kept ones are thinned only when the next comes.
        kept = PAST_WINDOWS if every > 1 and windows // every == PAST_WINDOWS // 2 else windows // every
        return np.concatenate([self._page.files["past"][index][:kept], [self.window(index)]], dtype=ACCESS)

    def take_steps(self, total: int) -> dict[int, NDArray[np.uint64]]:
        """The jumps that each file's reads have made since the last call, as far as the ring still has
        them."""
        new, self._steps_taken = min(total - self._steps_taken, ROUTE_STEPS), total
        if new <= 0:
            return {}
        steps = self._page.route[(total % ROUTE_STEPS + np.arange(-new, 0)) % ROUTE_STEPS]
        owners = (steps >> np.uint64(56)).astype(int)
        found = np.flatnonzero(np.bincount(owners)).tolist()
        return {index: steps[owners == index] & _STEP_MASK for index in found if index in self.paths}
