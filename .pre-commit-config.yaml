# The hook runs the project's own tools, so it cannot disagree with CI. Set it up with: .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
