import threading
import time

import numpy as np
import pytest

from repair.parallel import in_batches, mapped


@pytest.mark.parametrize(("share", "threads"), [("1", 1), ("2", 2), ("", 4), ("4,2", 4)])
def test_a_worker_keeps_to_its_share_of_the_cores(monkeypatch, share, threads):
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert len(set(mapped(lambda _: time.sleep(0.02) or threading.get_ident(), range(12)))) == threads


@pytest.mark.parametrize("size", [1, 3, 10, 11])
def test_batches_keep_their_rows_together_and_in_order(size):
    assert in_batches(np.add, size, np.arange(10), 10 * np.arange(10)).tolist() == list(range(0, 110, 11))
