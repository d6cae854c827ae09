"""`make mutants`: takes safeguards out one at a time, and sees whether random histories notice.

All are compiled into one copy of the simulation, each behind a switch, so it is built only once.
"""

import configparser
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scripts.paths import CACHE, ROOT, TARGET
from scripts.progress import StackError, stage

LIST = ROOT / "tests" / "sim" / "mutants.ini"
COPY = CACHE / "mutants"
SWITCH = "BAILIFF_MUTANT"
READ_SWITCH = f"""
pub fn mutant() -> usize {{
    static NUMBER: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("{SWITCH}").unwrap().parse().unwrap());
    *NUMBER
}}
"""
# A mutant can loop without calling anything, so that no virtual time passes.
SECONDS_PER_HISTORY = 0.25


@dataclass(frozen=True)
class Edit:
    file: Path
    span: tuple[int, int]
    instead: str


@dataclass(frozen=True)
class Mutant:
    number: int
    safeguard: str
    promise: str
    edits: list[Edit]
    history: int | None


def _locate(safeguard: str, name: str, code: str, instead: str) -> Edit:
    file = Path("shared") / name
    parts = re.fullmatch(r"(.*?)\{\{(.+)\}\}(.*?)", code)
    if not parts:
        raise StackError(f"{LIST.name}: the code of '{safeguard}' has no part in double braces")
    before, guard, after = (r"\s+".join(map(re.escape, p.split(" "))) for p in parts.groups())
    found = list(re.finditer(f"{before}({guard}){after}", (ROOT / file).read_text()))
    if len(found) != 1:
        raise StackError(
            f"{LIST.name}: '{safeguard}' occurs {len(found)} times in {file}, not once"
        )
    return Edit(file, found[0].span(1), instead)


def read() -> list[Mutant]:
    """Fails if the list no longer fits the code."""
    sections = configparser.ConfigParser(interpolation=None)
    sections.read_string(LIST.read_text())
    mutants = []
    for number, name in enumerate(sections.sections(), start=1):
        lines = sections[name]["edits"].strip().splitlines()
        edits = [_locate(name, *lines[at : at + 3]) for at in range(0, len(lines), 3)]
        history = sections[name].getint("history")
        mutants.append(Mutant(number, name, sections[name]["promise"], edits, history))
    return mutants


def _mutate(file: Path, text: str, mutants: list[Mutant]) -> str:
    switch = "crate::mutant()" if file.parts[1] == "core" else "bailiff_core::mutant()"
    insertions: list[tuple[int, int, str]] = []
    for mutant in mutants:
        for edit in (each for each in mutant.edits if each.file == file):
            start, end = edit.span
            opening = f"(if {switch} == {mutant.number} {{ {edit.instead} }} else {{ "
            # Of two that start together, the longer encloses the other.
            insertions += [(start, -end, opening), (end, -end, " })")]
    for at, _, inserted in sorted(insertions, reverse=True):
        text = text[:at] + inserted + text[at:]
    return text


def _build(mutants: list[Mutant]) -> Path:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    texts = {
        file: (ROOT / file).read_bytes()
        for file in map(Path, names.splitlines())
        if (ROOT / file).is_file()
    }
    for file in {edit.file for mutant in mutants for edit in mutant.edits}:
        texts[file] = _mutate(file, texts[file].decode(), mutants).encode()
    texts[Path("shared/core/src/lib.rs")] += READ_SWITCH.encode()
    # Under another version, its crates share the dependencies of `make soak` and nothing else.
    manifest = Path("Cargo.toml")
    texts[manifest] = re.sub(rb'(?m)^(version = "[^"]+)', rb"\1-mutants", texts[manifest])
    for file, text in texts.items():
        if not (COPY / file).exists() or (COPY / file).read_bytes() != text:
            (COPY / file).parent.mkdir(parents=True, exist_ok=True)
            (COPY / file).write_bytes(text)
    build = ["cargo", "build", "--package=bailiff-sim", "--profile=soak", "--bin=soak"]
    env = {**os.environ, "CARGO_TARGET_DIR": str(TARGET)}
    built = subprocess.run(build, cwd=COPY, env=env, capture_output=True, text=True, check=False)
    if built.returncode:
        raise StackError(f"the mutants don't compile:\n{built.stderr}")
    return Path(shutil.copy(TARGET / "soak" / "soak", COPY / "soak"))


def _first_failure(soak: Path, number: int, first: int, histories: int) -> tuple[str, str] | None:
    """The seed that first broke a promise, and which."""
    try:
        played = subprocess.run(
            [soak, "--first", str(first), str(histories)],
            env={SWITCH: str(number)},
            capture_output=True,
            text=True,
            timeout=60 + histories * SECONDS_PER_HISTORY,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "?", "it never ends"
    if not played.returncode:
        return None
    seed, _, what = played.stdout.partition(" ")
    return (seed, what.partition(":")[0]) if what else ("?", "it crashes")


def mutants(histories: int, only: list[int]) -> None:
    every = read()
    with stage(f"Building the simulation with {len(every)} safeguards behind switches"):
        soak = _build(every)
    if _first_failure(soak, 0, 0, histories):
        raise StackError("a history fails with no safeguard taken out. Run `make soak`")
    chosen = [mutant for mutant in every if not only or mutant.number in only]
    print("| | Safeguard | Behind | Seed | Caught as |\n|---|---|---|---|---|")
    killed = 0
    for mutant in chosen:
        seeds = (0, histories) if mutant.history is None else (mutant.history, 1)
        failure = _first_failure(soak, mutant.number, *seeds)
        killed += failure is not None
        verdict = " | ".join(failure or ("survives", ""))
        print(
            f"| {mutant.number} | {mutant.safeguard} | {mutant.promise} | {verdict} |", flush=True
        )
    print(f"\n{killed} of {len(chosen)} killed by their own history, or within {histories}")
