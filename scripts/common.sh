# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${MDM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mdm_events}
llvm=${LLVM_VERSION:-16}

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "this needs root, and there is no sudo. As root, run: $*"
    fi
}

digest() { sha256sum <"$1" | cut -c1-12; }

# cached DIRECTORY COMMAND...: has COMMAND fill DIRECTORY, unless an earlier run finished doing so.
cached() {
    local directory=$1
    shift
    [ -e "$directory/.complete" ] && return
    mkdir -p "$cache"
    (
        flock 9
        [ -e "$directory/.complete" ] && exit
        rm -rf "$directory"
        "$@" >&2 9>&-
        touch "$directory/.complete"
    ) 9>"$directory.lock"
}
