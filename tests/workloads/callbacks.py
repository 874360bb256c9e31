"""Python calls C, which calls back into Python: twice through an extension, once through ctypes."""

import ctypes

import bridge
import job


def top():
    bridge.call(middle)


def middle():
    helper()


def helper():
    bridge.call(bottom)


def bottom():
    job.spin(0.4)
    bridge.compute_without_gil(0.4)
    bridge.sleep_with_gil(0.4)


def through_ctypes():
    ctypes.CDLL(bridge.__file__).c_plain(ctypes.CFUNCTYPE(None)(called_back))


def called_back():
    job.spin(0.4)


top()
through_ctypes()
