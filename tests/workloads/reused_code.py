"""Compiles, runs and frees one function after another, so that they share addresses.

Only their names differ. Generation N is called by `even` or by `odd`.
"""

import gc

import job

cpu, addresses = {}, []


def even(function):
    return function()


def odd(function):
    return function()


def run_generation(number):
    name = f"generation_{number:02}"
    scope = {"job": job}
    exec(f"def {name}(): return job.spin(0.05)", scope)
    addresses.append(id(scope[name].__code__))
    cpu[number] = (odd if number % 2 else even)(scope.pop(name))


for number in range(40):
    run_generation(number)
    gc.collect()  # A free-threaded build frees code only here.
job.result(cpu=list(cpu.values()), addresses=len(set(addresses)))
