name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # The wheel check obtains Python 3.15 itself.
    container: python:3.14-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      # The checkout belongs to another user than the container's, and the wheel check clones it.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
