#!/usr/bin/env bash
# usage: oldest_system.sh SOURCE BUILD PYTHON
# Runs the wheel and the archive in BUILD/dist on RHEL 9's versions of the system's libraries, which
# are glibc 2.34 and GCC 11's libstdc++. conda-forge has both.
. "$(dirname "$0")/common.sh"
python=$3
unset PYTHONPATH KILN_LIBRARY LD_LIBRARY_PATH

micromamba create --quiet --yes --prefix "$work/system" --channel conda-forge \
  sysroot_linux-64=2.34 libstdcxx-ng=11.2 libgcc-ng=11.2
glibc=$work/system/x86_64-conda-linux-gnu/sysroot/lib64
on_oldest() {
  "$glibc/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$glibc:$work/system/lib" "$@"
}

mkdir archive
tar -xf "$build"/dist/kiln-*.tar.gz -C archive --strip-components=1
says "$work/system/lib/libstdc++.so.6" on_oldest --list archive/bin/kiln
export LD_BIND_NOW=1
on_oldest archive/bin/kiln run --mask causal --backward --length 128 --heads 1 --dim 32
build_example host_cpp -DCMAKE_PREFIX_PATH="$work/archive"
says passed on_oldest host_cpp/build/develop
says passed on_oldest host_cpp/build/deploy

"$python" -m pip install --quiet --no-index --no-deps --target site \
  "$build"/dist/kiln_attention-*-py3-none-manylinux_2_34_*.whl
# conda-forge's PyTorch brings a newer libstdc++, so the wheel's library first runs without it.
cp site/kiln/libkiln.so archive/lib*/
KILN_CACHE_DIR=$work/empty on_oldest archive/bin/kiln run --mask causal --length 128 --heads 1 --dim 32
cp "$source/examples/pytorch_training.py" .
says 'glibc 2.34' on_oldest "$python" -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))'
LD_BIND_NOW= PYTHONPATH=site on_oldest "$python" pytorch_training.py
