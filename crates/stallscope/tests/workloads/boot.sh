#!/bin/sh
# Becomes systemd, which starts stallscope.service from ./units with the binary in ./bin. Run it in new namespaces of
# every kind but users. All that it can write is ./state, its own cgroup and memory.
set -eu
mount -t proc proc /proc
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mkdir /run/units
mount --bind units /run/units
mount --bind bin /usr/local/bin
mount --bind state /var/lib
mount --bind console /dev/console
mount -t tmpfs none /var/tmp
mount -t tmpfs none /tmp
mount --bind -o ro /proc/sys /proc/sys
mount -o remount,bind,ro /sys
mount -o remount,bind,ro /
ip link set lo up
cd /
exec env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \
    /lib/systemd/systemd --unit=stallscope.service --log-target=console
