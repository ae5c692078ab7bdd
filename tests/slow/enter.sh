#!/bin/sh
# Runs a command in namespaces that have just been made: only loopback, and an /etc of their own.
set -e
PATH=$PATH:/usr/sbin
[ $$ -le 5 ] || { echo "This is for ./check --slow alone." >&2; exit 1; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname node1
mount -t tmpfs tmpfs /run
cp -a /etc /run/etc
mount --bind /run/etc /etc
rm -f /etc/hosts /etc/resolv.conf
printf '127.0.0.1 localhost node1\n' >/etc/hosts
printf 'hosts: files\npasswd: files\ngroup: files\nshadow: files\n' >/etc/nsswitch.conf
LONGBRUSH_TESTS_ENCLOSED=1 exec "$@"
