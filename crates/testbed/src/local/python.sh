#!/bin/sh
# Makes a Python environment in the current folder. Takes a package, and a name for the interpreter.
set -eu
python3 -m venv .
bin/pip install --quiet "$1"
mkdir tool
cat >"tool/$2" <<END
#!/bin/sh
exec '$PWD/bin/python' "\$@"
END
chmod +x tool/*
