"""Prints the number of each signal that it gets, until the last real-time one."""

import os
import signal
import sys

if "--own-group" in sys.argv:
    os.setpgid(0, 0)
awaited = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("pid", os.getpid(), flush=True)
while (number := signal.sigwaitinfo(awaited).si_signo) != signal.SIGRTMAX:
    print("got", number, flush=True)
