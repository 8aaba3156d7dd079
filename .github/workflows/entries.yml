name: Verify entries

on:
  pull_request:
    paths: ["leaderboard/entries/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      MISSDET_DATA: ${{ github.workspace }}/data
    steps:
      # The verifier and the tracks come from the base branch. Of the pull request, only data is read.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          sparse-checkout: leaderboard
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
          cache-dependency-path: base/pyproject.toml
      - run: pip install ./base

      - name: Find the entries that are new or changed
        run: |
          shopt -s nullglob
          touch changed
          for entry in proposed/leaderboard/entries/*/*; do
            diff -rq --no-dereference "$entry" "base/${entry#proposed/}" >/dev/null 2>&1 ||
              printf '%s\0' "$entry" >>changed
          done

      - name: Get the ground truth
        env:
          # The address of a tar archive of the data folder, for data that has no public download.
          ARCHIVE: ${{ vars.MISSDET_DATA_ARCHIVE }}
        run: |
          mkdir -p "$MISSDET_DATA"
          if [ -n "$ARCHIVE" ]; then
            curl --fail --location --retry 3 --silent --show-error --output data.tar "$ARCHIVE"
            tar -xf data.tar -C "$MISSDET_DATA"
            rm data.tar
          fi
          for file in base/benchmarks/src/missdet/bench/tracks/*.toml; do
            track=$(basename "$file" .toml)
            if grep -qzF "proposed/leaderboard/entries/$track/" changed; then
              missdet data fetch "$track"
            fi
          done

      - name: Recompute their scores
        run: xargs --null --no-run-if-empty missdet leaderboard verify <changed
