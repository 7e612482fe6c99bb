#!/bin/sh
here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd -P) || exit 2
# local.toml says where the case ran. Without it, the paths are relative to the case.
folder=$(sed -n "s/^folder = ['\"]\(.*\)['\"]$/\1/p" "$here/local.toml" 2>/dev/null)
[ -d "$folder" ] || folder="$here"/'../../..'
cd "$folder" 2>/dev/null || cd "$here" || exit 2
exec env 'MODE=slow' './flaky'
