#!/usr/bin/env bash
# bash test_tipc/benchmark_train.sh CONFIG benchmark_train [PARAMS] [to_static|graph]
source "$(dirname "${BASH_SOURCE[0]}")/find_speedstats.sh" || exit 2 #
exec "$speedstats" tipc benchmark "$@" #
