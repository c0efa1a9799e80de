# Copy to .github/workflows/lowerbudget.yml. Nothing else is committed: each push to main stores its
# report, and a pull request is compared with that of the commit that it would be merged onto.
# requirements.txt should pin torch, torchao and executorch, and list pytest-lowerbudget,
# pytest-xdist and pytest-split.
#
# To accept a regression, end a commit message of the pull request with a trailer for each name:
#
#     Lowerbudget-Accept: FuseGeluPass
name: lowerbudget

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  measure:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - env:
          SHARD: ${{ matrix.shard }}
        run: >-
          pytest -n auto --splits 2 --group "$SHARD"
          --lowerbudget-cost --lowerbudget-json="shard-$SHARD.json"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.json

  compare:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          filter: blob:none
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
      - run: lowerbudget merge shard-*.json --json report.json
      - uses: actions/upload-artifact@v4
        if: ${{ github.event_name == 'push' }}
        with:
          name: lowerbudget-report
          path: report.json

      # A pull request is checked out as a merge commit, whose first parent is the base.
      - name: Fetch the base's report
        if: ${{ github.event_name == 'pull_request' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          base=$(git rev-parse HEAD^1)
          run=$(gh run list --workflow "$GITHUB_WORKFLOW" --event push --commit "$base" \
            --json databaseId --jq '.[0].databaseId // empty')
          if ! { [ -n "$run" ] && gh run download "$run" --name lowerbudget-report --dir base; }; then
            echo "::error::main has no report for $base. Let its run finish, or rerun it, and then rerun this job."
            exit 1
          fi
      # Each name is read into a variable and passed as one argument, so it is never run as code.
      - name: Compare
        if: ${{ github.event_name == 'pull_request' }}
        run: |
          accept=()
          while IFS= read -r name; do
            if [ -n "$name" ]; then accept+=("--accept=$name"); fi
          done < <(git log --format='%(trailers:key=Lowerbudget-Accept,valueonly,unfold)' HEAD^1..HEAD^2)
          status=0
          lowerbudget diff base/report.json report.json "${accept[@]}" \
            --markdown summary.md --html report.html || status=$?
          if [ -f summary.md ]; then cat summary.md >> "$GITHUB_STEP_SUMMARY"; fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        with:
          name: lowerbudget-summary
          path: |
            summary.md
            report.html

  # Only this job may write, and it runs none of the pull request's code. One from a fork gets no
  # such token: its summary is on the page of the run.
  comment:
    needs: compare
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: lowerbudget-summary
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file summary.md --edit-last --create-if-none
