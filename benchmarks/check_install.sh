#!/usr/bin/env bash
# Install the last commit from a built wheel and from a git URL, and run demo, check, adapt and predict outside the checkout.
# Dependencies are borrowed from .venv, so that torch is not installed twice more.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
borrowed=$("$checkout/.venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" clone
"$checkout/.venv/bin/python" -m build --outdir dist clone >/dev/null

for source in dist/*.whl "git+file://$checkout"; do
  echo "== $source"
  "$checkout/.venv/bin/python" -m venv --clear venv
  own=$(venv/bin/python -c 'import site; print(site.getsitepackages()[0])')
  venv/bin/pip install --quiet --no-deps "$source"
  echo "$borrowed" >"$own/borrowed.pth"
  diff --recursive --exclude __pycache__ clone/src/unshift "$own/unshift"
  rm -rf unshift-demo
  venv/bin/unshift demo
  model=(--model unshift-demo/model.safetensors --teacher none)
  venv/bin/unshift check unshift-demo/scanned "${model[@]}" --reference unshift-demo/train
  venv/bin/unshift adapt unshift-demo/scanned "${model[@]}" -o adapted.safetensors
  venv/bin/unshift predict unshift-demo/scanned --model adapted.safetensors -o predictions.csv
  venv/bin/unshift predict unshift-demo.png --model timm/resnet50.a1_in1k
done
