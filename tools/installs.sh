#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from a git URL, each into an empty environment, and runs the demo
# away from the checkout.
#   tools/installs.sh PYTHON [the demo's arguments]
set -euo pipefail
python=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
unset PYTHONPATH
export GRAPHC_CACHE_DIR=$folder/cache

git clone --quiet "$(dirname "$0")/.." "$folder/clone"
cd "$folder"
"$python" -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
cp clone/examples/factorization_machine.py demo.py
for source in dist/*.whl dist/*.tar.gz "git+file://$folder/clone"; do
    echo "== $source"
    "$python" -m venv --clear environment
    environment/bin/python -m pip install --quiet --disable-pip-version-check "$source"
    environment/bin/python demo.py "${@:2}"
    environment/bin/graphc --help >/dev/null
done
