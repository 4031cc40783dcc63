"""Rewrite the manual's tables of config keys from their declarations: python docs/reference.py"""

import re
from pathlib import Path

from daskcluster.cli.job_commands import describe_key, flag_names
from daskcluster.jobs.config import Job, JobConfig, PredictConfig
from daskcluster.methods.parameters import options_by_method

PAGES = [Path(__file__).with_name(name) for name in ("configuration.md", "prediction.md")]
TABLES = {
    "fit": {
        key: field
        for key, field in JobConfig.model_fields.items()
        if key not in Job.model_fields and key not in options_by_method()
    },
    "methods": {key: JobConfig.model_fields[key] for key in options_by_method()},
    "reading": Job.model_fields,
    "predict": {
        key: field for key, field in PredictConfig.model_fields.items() if key not in Job.model_fields
    },
}
OTHER_FLAGS = {"model": ["MODEL"], "data": ["DATA ..."], "cluster": ["--workers", "--scheduler"]}
MARKED_TABLE = re.compile(r"(<!-- docs/reference.py writes this table: (\w+) -->\n\n)(?:\|.*\n)*")


def table(name):
    lines = ["| Key | Flag | Meaning |", "|---|---|---|"]
    for key, field in TABLES[name].items():
        flags = ", ".join(f"`{flag}`" for flag in OTHER_FLAGS.get(key) or flag_names(key))
        required = "Required. " if field.is_required() else ""
        lines.append(f"| `{key}` | {flags} | {required}{describe_key(field)} |")
    return "\n".join(lines) + "\n"


def rewritten(page):
    return MARKED_TABLE.sub(lambda found: found[1] + table(found[2]), page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), encoding="utf-8")
