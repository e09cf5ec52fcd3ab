import os
import subprocess
import sys
from threading import Barrier, get_ident

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from evenhand.core.utils.threads import limit_blas_threads, map_threads


def get_blas_thread_counts():
    return {info["num_threads"] for info in ThreadpoolController().select(user_api="blas").info()}


pytestmark = pytest.mark.skipif(not get_blas_thread_counts(), reason="needs a controllable BLAS")


@pytest.mark.parametrize("thread_count", [1, 2])
def test_map_threads_follows_threadpoolctl_limit(thread_count):
    barrier = Barrier(thread_count, timeout=30)

    def get_thread_ids(_):
        barrier.wait()
        return {get_ident(), *map_threads(lambda _: get_ident(), range(4))}

    with threadpool_limits(thread_count):
        thread_ids = map_threads(get_thread_ids, range(4))
        assert get_blas_thread_counts() == {thread_count}
    assert all(len(ids) == 1 for ids in thread_ids)
    assert len(set().union(*thread_ids)) == thread_count


def test_blas_limit_is_restored_after_exception():
    with threadpool_limits(2):
        with pytest.raises(KeyError), limit_blas_threads():
            assert min(get_blas_thread_counts()) == 1
            raise KeyError
        assert get_blas_thread_counts() == {2}


def test_blas_limit_covers_library_that_is_loaded_later():
    script = """
from threadpoolctl import threadpool_info
from evenhand.core.utils.threads import limit_blas_threads
with limit_blas_threads():
    import scipy.linalg
    with limit_blas_threads():
        assert {i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"} == {1}
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
