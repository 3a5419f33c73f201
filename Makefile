PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: setup demo release test lint

setup: $(VENV)/.installed
	"$(BIN)/vlgbert" setup

$(VENV)/.installed: pyproject.toml setup.py
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install -e ".[dev]"
	touch "$@"

# The demo runs `vlgbert setup` itself.
demo: $(VENV)/.installed
	"$(BIN)/vlgbert" demo
	@echo "First put vlgbert on your PATH: source $(VENV)/bin/activate"

# With OWNER=name and a token, it also pushes.
release: setup
	"$(BIN)/python" -m vlgbert.cli.release $(if $(OWNER),--owner "$(OWNER)") $(if $(RECIPES),--recipes $(RECIPES))

test: setup
	"$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# mypy and import-linter take the package's name from its folder, so they are shown the checkout under that name.
lint: $(VENV)/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && ln -s "$(CURDIR)" "$$folder/vlgbert" && cd "$$folder" \
		&& "$(BIN)/mypy" --config-file vlgbert/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" -p vlgbert \
		&& "$(BIN)/lint-imports" vlgbert/pyproject.toml --no-cache --no-logo
