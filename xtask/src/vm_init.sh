#!/bin/busybox sh
# The first process of the virtual machine. It profiles a native job and a Python one, each with
# `record` and with `attach`, and sends all that came of it through the second serial port.
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin LD_LIBRARY_PATH=/job
mkdir -p /proc /sys /dev /tmp /out
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
cd /out

profile() {
    name=$1
    shift
    xprof --verbose record --exact --library /job/libcuda.so.1 -o "$name-record.xprof" -- "$@" \
        >"$name-record.log" 2>&1
    echo "xprof exited with $?" >>"$name-record.log"

    gate=$(mktemp -d)
    JOB_GATE=$gate "$@" >/dev/null &
    job=$!
    until [ -e "$gate/$job" ] || ! kill -0 $job; do sleep 0.1; done
    xprof --verbose attach --exact -o "$name-attach.xprof" $job >"$name-attach.log" 2>&1 &
    xprof=$!
    until xprof export --format folded --weight wall "$name-attach.xprof" 2>/dev/null | grep -q . ||
        ! kill -0 $xprof; do
        sleep 0.5
    done
    touch "$gate/open"
    wait $xprof
    echo "xprof exited with $?" >>"$name-attach.log"
    wait $job
}

# The kernel passes on the variables of its command line.
profile native /job/native "$LAUNCHES"
profile python python3 /job/split.py

uname -r >release
stty -F /dev/ttyS1 raw
tar -cz . >/dev/ttyS1
poweroff -f
