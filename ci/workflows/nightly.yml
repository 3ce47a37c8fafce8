# Fails on a new slowdown. The history lives on the branch speed-history, since caches and artifacts expire.
name: Nightly speed
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions: {contents: write}
concurrency: speed-history
jobs:
  speed:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}

      - id: fetch
        name: Fetch the history
        run: |
          existing=$(git ls-remote origin refs/heads/speed-history)
          git worktree add --detach --no-checkout "$RUNNER_TEMP/history"
          cd "$RUNNER_TEMP/history"
          if [ -n "$existing" ]; then
            git fetch --depth 1 origin speed-history
            git checkout --force --detach FETCH_HEAD
          else
            git switch --orphan speed-history
          fi

      - uses: OWNER/speedstats/ci@main
        with:
          suite: speedstats.yaml
          history: ${{ runner.temp }}/history/history.db

      - id: keep
        name: Keep the history
        if: ${{ !cancelled() && steps.fetch.outcome == 'success' }}
        run: |
          cd "$RUNNER_TEMP/history"
          if [ -n "$(git status --porcelain history.db)" ]; then
            git add history.db
            git -c user.name=speedstats -c user.email=speedstats@example.invalid commit -m "Add the run at $GITHUB_SHA"
            git push origin HEAD:refs/heads/speed-history
          fi
