"""Usage: CLOSED COMMAND...: execs a command in an unusual state, without the descriptors CLOSED."""

import os
import resource
import signal
import sys

closed = [int(digit) for digit in sys.argv[1]]
for fd in (0, 1, 2, 3, 7, 900):
    opened = os.open(__file__ if fd > 2 else os.devnull, os.O_RDONLY if fd > 2 else os.O_RDWR)
    os.lseek(opened, fd, os.SEEK_SET)
    if opened != fd:
        os.dup2(opened, fd)
        os.close(opened)
    os.set_inheritable(fd, True)
for fd in closed:
    os.close(fd)

os.umask(0o027)
resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1024))
resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
# Rust's runtime ignores SIGPIPE, so both dispositions must come through.
signal.signal(signal.SIGPIPE, signal.SIG_IGN if closed else signal.SIG_DFL)
for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGRTMIN + 3):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGRTMAX})
os.execvp(sys.argv[2], sys.argv[2:])
