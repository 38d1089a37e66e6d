"""Fails if a link in the docs, or a page that the source names, leads nowhere."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """GitHub's names for the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{page.relative_to(ROOT)}: {link}"


def missing_pages() -> Iterator[str]:
    search = ["git", "grep", "-oE", r"docs/[a-z/-]+\.[a-z]+"]
    for found in subprocess.check_output(search, text=True, cwd=ROOT).splitlines():
        if not (ROOT / found.partition(":")[2]).exists():
            yield found


if broken := [*(link for page in PAGES for link in broken_links(page)), *missing_pages()]:
    sys.exit("\n  ".join(["These lead nowhere:", *broken]))
