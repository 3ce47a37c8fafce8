#!/usr/bin/env bash
# bash test_tipc/test_train_dy2static_python.sh CONFIG
source "$(dirname "${BASH_SOURCE[0]}")/find_speedstats.sh" || exit 2 #
exec "$speedstats" tipc dy2static "$@" #
