import threading

import pytest
from threadpoolctl import threadpool_info

from crnjax.kernels.blas import single_threaded_blas
from crnjax.kernels.threads import in_order


def blas_threads():
    return [x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"]


def test_results_keep_their_order_and_an_error_stops_the_rest():
    second_done, seen = threading.Event(), []

    def work(i):
        seen.append(i)
        if i == 0:
            assert second_done.wait(20)
        second_done.set()
        return 1 / (5 - i)

    results = in_order(work, range(10**9), 2)
    assert [next(results) for _ in range(5)] == [1 / 5, 1 / 4, 1 / 3, 1 / 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert len(seen) < 20


def test_blas_is_limited_until_the_last_of_overlapping_users_ends():
    with single_threaded_blas():
        pass  # loads the libraries
    before, first = blas_threads(), single_threaded_blas()
    other = threading.Thread(target=first.__enter__)
    other.start()
    other.join()
    with single_threaded_blas():
        first.__exit__(None, None, None)
        assert set(blas_threads()) <= {1}
    assert blas_threads() == before
