"""Calls to an object in a child process."""

import math
import threading

import numpy as np
import pytest

from tuner.process.child import Child, Deadline, Service

NO_HURRY = Deadline(math.inf)


class Echo(Service):
    def doubled(self, array):
        array *= 2
        return array

    def is_my_thread(self, thread):
        return thread == threading.get_ident()


class ReadersThread:
    def __reduce__(self):
        return threading.get_ident, ()


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.fixture
def echo():
    with Child(f"{__name__}:Echo") as child:
        yield child


def test_a_call_is_read_by_the_thread_that_imports_the_service(echo):
    assert echo.call(NO_HURRY, Echo.is_my_thread, ReadersThread())


def test_a_call_that_cannot_be_read_names_its_cause_and_the_child_goes_on(echo):
    with pytest.raises(RuntimeError, match="no number"):
        echo.call(NO_HURRY, Echo.doubled, Unreadable())
    assert echo.call(NO_HURRY, Echo.doubled, 4) == 8


def test_arrays_of_any_order_arrive_whole_and_can_be_written(echo):
    values = np.random.default_rng(0).integers(-99, 99, (40, 50, 60)).astype(np.float16)
    for array in (values, values.T, values[::2, 1:], values[:0]):
        np.testing.assert_array_equal(echo.call(NO_HURRY, Echo.doubled, array), 2 * array, strict=True)
