"""Calls absent_pages.c, and has it take away the page of a running function's code."""

import ctypes
import sys

import job

work = ctypes.CDLL(sys.argv[1]).work
work.argtypes, work.restype = [ctypes.c_void_p], ctypes.c_double


def outer():
    return work(id(outer.__code__))  # mark: outer


job.result(cpu={"work_without": outer()})
