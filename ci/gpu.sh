#!/usr/bin/env bash
# Everything that needs a GPU: the tests, the kernels' bandwidth, and ResNet50's step. Prints one table.
#
# Runs from a plain checkout without a network; $PYTHON (default python3) must have the dependencies. Logs and results
# go to $OUT (default speedstats-results/gpu). The stages' limits add up to under 9 minutes.
# Exit status: 0 all is well, 1 something failed, ran out of time or missed its target, 2 there is no GPU.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 2

python=${PYTHON:-python3}
out=${OUT:-speedstats-results/gpu}
export PYTHONPATH="$PWD/harness:$PWD/models:$PWD/reports${PYTHONPATH:+:$PYTHONPATH}"

if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    echo "ci/gpu.sh: $python has no torch that sees a GPU" >&2
    exit 2
fi
mkdir -p "$out"
rm -f "$out"/{stages.txt,tests.xml,bandwidth.csv,eager/result.json,compile/result.json}

stage() {
    local name=$1 limit=$2
    shift 2
    echo "$name (at most $limit s)" >&2
    timeout --kill-after=3 "$limit" "$python" -m "$@" >"$out/$name.log" 2>&1
    echo "$name $?" >>"$out/stages.txt"
}

resnet50=(speedstats run resnet50 -o device=cuda -o budget=3s -o 'candidates=[{name: Fused-graph, mode: graph, ops: fused}]')
compiled='{name: PyTorch-compile, mode: to_static, compile_mode: reduce-overhead, channels_last: true, optimizer: {fused: true}}'

stage tests 150 pytest -m gpu -q --junitxml="$out/tests.xml"
stage bandwidth 40 benchmarks.bandwidth --device cuda --csv "$out/bandwidth.csv"
stage eager 130 "${resnet50[@]}" -o 'matrix.batch_size=[8, 1]' --out "$out/eager"
stage compile 185 "${resnet50[@]}" -o matrix.batch_size=4 -o "baseline=$compiled" --out "$out/compile"

"$python" ci/gpu_table.py "$out"
