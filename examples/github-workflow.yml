# Copy to .github/workflows/lowerbudget.yml, and commit a lowerbudget.json beside your tests.
# requirements.txt should pin torch, torchao and executorch, and list pytest-lowerbudget,
# pytest-xdist and pytest-split.
name: lowerbudget

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - run: >-
          pytest -n auto --splits 2 --group ${{ matrix.shard }}
          --lowerbudget-strict --lowerbudget-json=shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.json

  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
      # To accept a regression, commit the lowerbudget.json from this job's artifact.
      - run: |
          lowerbudget merge shard-*.json --markdown summary.md --html report.html
          lowerbudget merge shard-*.json --update lowerbudget.json
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: lowerbudget
          path: |
            report.html
            lowerbudget.json
