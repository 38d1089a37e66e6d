#!/usr/bin/env bash
# usage: install.sh SOURCE BUILD PYTHON
# Builds a wheel from a git URL, installs it outside the checkout, and runs the example with it.
# The wheel's build takes its object files from the main one.
. "$(dirname "$0")/../host/common.sh"
python=$3
unset PYTHONPATH KILN_LIBRARY

git init -q -b main --bare kiln.git
snapshot() { git --git-dir=kiln.git --work-tree="$source" -c user.name=test -c user.email= "$@"; }
snapshot add -A
snapshot commit -qm 'The working tree'

CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=$source/test/host/reuse_object \
  KILN_REUSED_BUILD=$build "$python" -m pip wheel --quiet --no-deps "git+file://$work/kiln.git"
"$python" -m venv --system-site-packages --without-pip venv
# Only auditwheel may promise a wheel to other machines, so the tag of this one is plain `linux`.
venv/bin/python -m pip install --quiet --no-index kiln_attention-*-py3-none-linux_*.whl

package=$(venv/bin/python -c 'import kiln; print(kiln.__path__[0])')
[[ $package == "$work"/venv/* && -f $package/py.typed && -f $package/libkiln.so ]]
if toolchain_is_portable; then "$source/tools/check-portable" "$package"; fi
[[ -f $package/../kiln_vllm_plugin/__init__.py ]]
grep -q kiln_vllm_plugin:register "$package"/../kiln_attention-*.dist-info/entry_points.txt
cp "$source/examples/pytorch_training.py" .
venv/bin/python pytorch_training.py
cp "$source/test/python/own_kernels.cpp" .
venv/bin/python -c 'import kiln; kiln.Kernel("own_kernels.cpp", "chain").export("chain.kiln")'
