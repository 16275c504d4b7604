#!/bin/sh
# This script stands in for each of git's hooks, only in the sandbox and for the workspace's
# repository. It runs the project's pre-commit script, and then the hook that git would have run.

name=${0##*/}
passed=${TMPDIR:-/tmp}/handrail-pre-commit-$PPID

check() {
    "$(command -v bash || command -v sh)" "${0%/*}/../pre-commit" >&2 && return
    echo "Not committed: the project's pre-commit script failed." >&2
    exit 1
}

case $name in
pre-commit)
    check
    : >"$passed"
    ;;
prepare-commit-msg) # --no-verify does not skip this one
    [ -e "$passed" ] || [ -d "$(git rev-parse --git-path rebase-merge)" ] || check
    rm -f "$passed"
    ;;
esac

own=$(unset GIT_CONFIG_PARAMETERS; git rev-parse --git-path hooks)/$name
[ ! -x "$own" ] || exec "$own" "$@"
