#!/usr/bin/env bash
# Installs a wheel, and then the git repository's last commit, each in a clean environment, and uses it from elsewhere.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

try() {
  "$1/bin/python" - <<'PYTHON'
import importlib.resources

import jax

import jaxlearn as jl

package = importlib.resources.files("jaxlearn")
assert "site-packages" in str(package) and package.joinpath("py.typed").is_file()
modules = [getattr(jl, name) for name in jl.__all__]
for module in (own for own in modules if hasattr(own, "__all__")):
    assert all(getattr(module, name) is not None for name in module.__all__)
games = jl.games.random(jax.random.key(0), actions=(3, 3), batch=4096)
run = jl.play(games, jl.SmoothFictitiousPlay(0.1, recency=0.05), rounds=1000, key=jax.random.key(1))
assert run.regret[0].shape == (4096,) and 0 < run.regret[0].mean() < 0.11
PYTHON
  export JAX_COMPILATION_CACHE_DIR="$work/cache"
  for format in nc parquet csv; do
    "$1/bin/jaxlearn" sweep chicken --learner 'Hedge(0.1)' --over rate=0.1,0.2 --rounds 9 --output "$1.$format" >/dev/null
    test -s "$1.$format"
  done
  "$1/bin/jaxlearn" flow "$root/examples/shapley.nfg" --learner 'Hedge(1)' --duration 1 | grep scissors >/dev/null
  echo "The install from $1 works."
}

"${PYTHON:-python3}" -m venv wheel
wheel/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
wheel/bin/python -m pip install --quiet dist/*.whl
try wheel

"${PYTHON:-python3}" -m venv git
git/bin/python -m pip install --quiet "git+file://$root"
try git
