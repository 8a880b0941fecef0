"""python -m tools.settings_page: rewrites the reference in docs/settings.md from pipeline/config/settings.py."""

from pathlib import Path

from pipeline.config.loading import variable_name
from pipeline.config.reference import tables

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
MARK = "<!-- `make docs` writes the rest of this page from pipeline/config/settings.py. -->\n"


def reference():
    for path, meaning, settings in tables():
        yield from ["", f"## `[{path[:-1]}]`", "", meaning] if path else ["", "## Top level"]
        if settings:
            yield from ["", "| setting and variable | default | takes | means |", "|---|---|---|---|"]
        for each in settings:
            names = f"`{each.name}`<br>`{variable_name(path + each.name)}`"
            cells = (
                names,
                f"`{each.default}`" if each.default else "unset",
                each.takes,
                each.meaning.replace("*", r"\*"),
            )
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def fresh_page():
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(reference()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
