"""Runs the commands and Python that the manual shows, and fails if one does.

Each page gets a scratch folder with the tests' sample files and the files that any page spells out, as a
fenced block whose first line is `# its.name`.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MEGATRON = ROOT / "tests/formats/megatron/samples"
SAMPLES = {path.name: path for path in ROOT.glob("tests/formats/*/samples/*")}
SAMPLES["model_args.yaml"] = MEGATRON.with_name("yaml_jobs") / "model_args.yaml"
SAMPLES |= {"train.sh": MEGATRON / "llama.sh", "slurm-4242.out": MEGATRON / "train.log"}

_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
# A command on a line of its own, or in a cell of a table.
_COMMAND = re.compile(r"^ *(clustersim [a-z](?:.*\\\n)*.*)|\| `(clustersim [^`]*)` \|", re.MULTILINE)
# These need a GPU and PyTorch, a browser, or other people's data and shell variables.
_CANNOT_RUN = re.compile(r"^clustersim (measure|serve)|\$|TRACES")


def spelt_out_files() -> dict[str, str]:
    blocks = (text for page in PAGES for _, text in _BLOCK.findall(page.read_text(encoding="utf-8")))
    return {named[1]: text for text in blocks if (named := re.match(r"# (\w+\.\w+)\n", text))}


def examples(page: Path) -> list[tuple[str, list[str]]]:
    text, found = page.read_text(encoding="utf-8"), []
    for match in _COMMAND.finditer(text):
        command = (match[1] or match[2]).replace("\\\n", " ")
        if not _CANNOT_RUN.search(command):
            found.append((command, [sys.executable, "-m", *shlex.split(command, comments=True)]))
    programs = [code for language, code in _BLOCK.findall(text) if language == "python"]
    return found + [("its Python", [sys.executable, "-c", f"import clustersim\n{code}"]) for code in programs]


def main() -> int:
    failures, files = 0, spelt_out_files()
    for page in PAGES:
        if sys.argv[1:] and page.name not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for name, path in SAMPLES.items():
                shutil.copy(path, Path(scratch, name))
            for name, text in files.items():
                Path(scratch, name).write_text(text, encoding="utf-8")
            for label, words in examples(page):
                done = subprocess.run(words, cwd=scratch, capture_output=True, text=True)
                failures += done.returncode != 0
                print(
                    f"{page.name}: {label}", f"\nFAILED: {done.stderr}" if done.returncode else "", flush=True
                )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
