"""Forks children that each work for 60 ms, in a function that exists only in that child."""

import os

import job

children = []
for number in range(100):
    child = os.fork()
    if child == 0:
        exec(f"def child_{number}(): job.spin(0.06)\nchild_{number}()")
        os._exit(number)
    children.append(child)
    os.waitpid(child, 0)
job.result(children=children)
