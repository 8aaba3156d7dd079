name: Run the matrix

on:
  workflow_dispatch:
    inputs:
      track:
        description: A track's name
        default: plates
      matrix:
        description: Shares of missing classes
        default: miss10..50
      methods:
        description: Such as a,b+c or all
        default: all
      seeds:
        description: Such as 0 or 0..2
        default: 0..2

permissions:
  contents: read

concurrency:
  group: matrix

jobs:
  bench:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 7200
    env:
      # Folders on the runner, outside the checkout, so that a second run resumes the first.
      MISSDET_DATA: ${{ vars.MISSDET_DATA }}
      RUNS: ${{ vars.MISSDET_RUNS }}
      TRACK: ${{ inputs.track }}
      MATRIX: ${{ inputs.matrix }}
      METHODS: ${{ inputs.methods }}
      SEEDS: ${{ inputs.seeds }}
    steps:
      - run: ': "${MISSDET_DATA:?Set this repository variable}" "${RUNS:?Set the repository variable MISSDET_RUNS}"'
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv .venv
          # Editable, so that each stage records the commit.
          .venv/bin/pip install --editable .
          echo "$PWD/.venv/bin" >>"$GITHUB_PATH"
      - run: missdet data fetch "$TRACK"
      - run: missdet bench --track "$TRACK" --matrix "$MATRIX" --methods "$METHODS" --seeds "$SEEDS" --out "$RUNS"
      - name: Keep all that `missdet submit` needs
        if: ${{ !cancelled() && env.RUNS != '' }}
        uses: actions/upload-artifact@v7
        with:
          name: runs
          path: |
            ${{ env.RUNS }}/results.csv
            ${{ env.RUNS }}/cells
            ${{ env.RUNS }}/stages/*/stage.json
            ${{ env.RUNS }}/stages/*/detections-*.parquet
