# Goes beside pull-request.yml, on the default branch. A fork's token is read-only, so this job posts for it.
# Add no checkout here: this token can write, and none of the pull request's code may run with it.
name: Speed stats comment
on:
  workflow_run:
    workflows: [Speed stats]
    types: [completed]
permissions: {actions: read, pull-requests: write}
concurrency: speed-stats-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}
jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.head_repository.full_name != github.repository
      && contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/speedstats/ci/comment@main
