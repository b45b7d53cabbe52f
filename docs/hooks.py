"""MkDocs hooks that bring in the pages outside docs/, so that the same links work on a git host and on the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OUTSIDE = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")


def on_files(files: Files, config: Any) -> None:
    for name in OUTSIDE:
        text = (ROOT / name).read_text(encoding="utf-8")
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    for recipe in sorted(ROOT.glob("integrations/*.py")):
        page = f"# {recipe.name}\n\n```python\n{recipe.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, f"integrations/{recipe.stem}.md", content=page))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """On the site, those pages lie one folder deeper."""
    markdown = re.sub(r"\]\(\.\./((?:\.\./)*integrations/\w+)\.py", r"](\1.md", markdown)
    return re.sub(rf"\]\(\.\./((?:\.\./)*(?:{'|'.join(OUTSIDE)}))", r"](\1", markdown)
