#!/usr/bin/env bash
# bash test_tipc/prepare.sh CONFIG MODE
source "$(dirname "${BASH_SOURCE[0]}")/find_speedstats.sh" || exit 2 #
exec "$speedstats" tipc prepare "$@" #
