# Sourced by the scripts beside it. The command is the one on PATH, or else the one in this repository's .venv.
speedstats=$(PATH="$PATH:$(dirname "${BASH_SOURCE[0]}")/../.venv/bin" command -v speedstats) || {
    echo "Error: speedstats is neither on PATH nor in .venv; install it, or activate its environment" >&2
    exit 2
}
