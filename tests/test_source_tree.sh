#!/usr/bin/env bash
# The layer check catches what it should, set-up names what is missing, and the README's example is
# the one that is built.
#
# Usage: test_source_tree.sh SOURCE_DIR
set -euxo pipefail
source_dir=$1

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

expect_layer_violation() {
    rm -rf "$work/tree"
    mkdir "$work/tree"
    cp -r "$source_dir"/{include,src,cli,examples} "$work/tree"
    echo "#include $2" >>"$work/tree/$1"
    if "$source_dir/scripts/check-layers.sh" "$work/tree" >"$work/output"; then
        exit 1
    fi
    grep "^$1:.*$3" "$work/output"
}
"$source_dir/scripts/check-layers.sh"
expect_layer_violation src/comm/group.c '"tensor/tensor.h"' 'comm may not include tensor'
expect_layer_violation include/lockstep/ops.h '<lockstep/nn.h>' 'ops may not include nn'
expect_layer_violation src/base/error.c '"../comm/group.h"' 'cannot tell'
expect_layer_violation cli/train.c '"train/setup.h"' 'is not public'

# To a compiler that always fails, every header is missing.
if CC=false LOCKSTEP_NO_INSTALL=1 "$source_dir/scripts/setup.sh" build 2>"$work/output"; then
    exit 1
fi
grep 'dnf install .*jansson-devel' "$work/output"
grep 'conda install .*jansson' "$work/output"

awk '/^```$/ { inside = 0 } inside; /^```c$/ { inside = 1 }' "$source_dir/README.md" |
    diff - "$source_dir/examples/regression.c"
