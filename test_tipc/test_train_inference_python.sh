#!/usr/bin/env bash
# bash test_tipc/test_train_inference_python.sh CONFIG benchmark_train|lite_train_lite_infer
source "$(dirname "${BASH_SOURCE[0]}")/find_speedstats.sh" || exit 2 #
exec "$speedstats" tipc train-infer "$@" #
