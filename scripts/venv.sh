# Sourced by the other scripts: install_roosterd TARGET puts the checkout into .venv.
install_roosterd() {
    if [ ! -x .venv/bin/pip ]; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "roosterd needs Python 3.11 or later as python3." >&2
            exit 1
        }
        python3 -m venv .venv
    fi
    .venv/bin/pip install --quiet --disable-pip-version-check --editable "$1"
    PATH=$PWD/.venv/bin:$PATH
}
