# Sourced by the scripts beside it. Every line ends in a comment, so that they also run when saved with CRLF.
speedstats=$(PATH="$PATH:$(dirname "${BASH_SOURCE[0]}")/../.venv/bin" command -v speedstats) || { #
    echo "Error: speedstats is neither on PATH nor in .venv; install it, or activate its environment" >&2 #
    exit 2 #
} #
