#!/usr/bin/env bash
# Builds the wheel, and has pip for Windows install it into build/windows/venv. $1 is this machine's Python.
#
#   scripts/with-wine.sh scripts/install-under-wine.sh .venv/bin/python
set -euo pipefail
root=build/windows
pip=(wine-stable "$root/venv/Scripts/python.exe" -m pip install -q --disable-pip-version-check --no-compile --no-index)

if [ ! "$root/installed" -nt pyproject.toml ]; then
    rm -rf "$root"/{python,venv,wheels}
    micromamba create -q -y -p "$PWD/$root/python" -c conda-forge --platform win-64 python=3.11
    rm -rf "$root/python/lib" # micromamba puts pip there, and Wine would take the folder for Lib
    # Wine's own C library lacks functions that NumPy calls, so Python takes Microsoft's, which comes with it.
    wine-stable reg add 'HKCU\Software\Wine\AppDefaults\python.exe\DllOverrides' /v ucrtbase /d native,builtin /f
    wine-stable "$root/python/python.exe" -m venv "$root/venv"

    # pip chooses dependencies by the system that it runs on, and uv by any that it is told.
    "$1" -m venv "$root/tools"
    "$root/tools/bin/pip" install -q --disable-pip-version-check uv
    "$root/tools/bin/uv" pip compile -q pyproject.toml --extra onnxruntime --python-platform windows \
        --python-version 3.11 >"$root/requirements.txt"
    "$root/tools/bin/pip" download -q --disable-pip-version-check --no-deps --only-binary :all: \
        --platform win_amd64 --python-version 3.11 -r "$root/requirements.txt" -d "$root/wheels"
fi

rm -rf "$root/dist"
"$1" -m build --no-isolation --outdir "$root/dist" >"$root/build.log"
wheel=$(echo "$root"/dist/*.whl)
"${pip[@]}" --force-reinstall --no-deps "$wheel"
"${pip[@]}" --find-links "$root/wheels" "$wheel[onnxruntime]"
touch "$root/installed"
