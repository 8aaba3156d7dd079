name: Verify entries

on:
  pull_request:
    paths: ["leaderboard/entries/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      MISSDET_DATA: ${{ github.workspace }}/data
    steps:
      # The verifier and the tracks come from the base branch. Of the pull request, only data is read.
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          path: proposed
          sparse-checkout: leaderboard
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: base/.python-version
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
          # Optional: a tar archive of the data folder, for data that has no public download.
          # GitHub gives no variables to a pull request from a fork.
          ARCHIVE: ${{ vars.MISSDET_DATA_ARCHIVE }}
          # The copy of UC3M-LP, 4.5 GB, that its authors' README links to.
          PLATES: https://zenodo.org/records/17152029/files/UC3M-LP.zip?download=1
          PLATES_MD5: 496e3b5e66b78d231f71d85c0e5e11a3
        run: |
          download() { curl --fail --location --retry 3 --silent --show-error --output "$2" "$1"; }
          has_changed() { grep -qzF "proposed/leaderboard/entries/$1/" changed; }
          mkdir -p "$MISSDET_DATA"
          if [ -n "$ARCHIVE" ]; then
            download "$ARCHIVE" data.tar
            tar -xf data.tar -C "$MISSDET_DATA"
            rm data.tar
          fi
          if has_changed plates && ! compgen -G "$MISSDET_DATA/UC3M-LP*" >/dev/null; then
            download "$PLATES" plates.zip
            echo "$PLATES_MD5  plates.zip" | md5sum --check
            python -m zipfile --extract plates.zip "$MISSDET_DATA"
            rm plates.zip
          fi
          for file in base/benchmarks/src/missdet/bench/tracks/*.toml; do
            track=$(basename "$file" .toml)
            if has_changed "$track"; then
              missdet data fetch "$track"
            fi
          done

      - name: Recompute their scores
        run: xargs --null --no-run-if-empty missdet leaderboard verify <changed
