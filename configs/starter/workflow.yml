# Times each pull request against its merge base, by the base's speedstats.yaml, and keeps one comment current.
name: Speed stats
on:
  # The label `accept-numerics` says that the pull request is meant to compute something else.
  pull_request: {types: [opened, synchronize, reopened, labeled, unlabeled]}
permissions: {contents: read, pull-requests: write}
concurrency: {group: "speed-stats-${{ github.ref }}", cancel-in-progress: true}
jobs:
  speed:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      # Install what your model imports here, such as with `run: pip install -e .`
      # OWNER/speedstats is wherever you host speedstats; pin it to a commit.
      - uses: OWNER/speedstats/ci@main
        with: {suite: speedstats.yaml}
