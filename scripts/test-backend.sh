#!/usr/bin/env bash
# Builds the wheel, installs it into a new environment outside the checkout, and tests it there. That
# environment borrows torch and pytest from PYTHON.
#
# Usage: scripts/test-backend.sh PYTHON [PYTEST_FLAGS...]
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
packages_of() {
    "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work" --config-settings build-dir=build/wheel .
"$python" -m venv --without-pip "$work/env"
"$python" -m pip --python "$work/env/bin/python" install --quiet --no-deps "$work"/*.whl
packages_of "$python" >"$(packages_of "$work/env/bin/python")/borrowed.pth"

"$work/env/bin/python" -m pytest -q --confcutdir tests/python/backend tests/python/backend "$@"
