"""Write the benchmarks' stored results into the pages that show them: make tables"""

import re
from pathlib import Path

from benchmarks.common.report import stored_table

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "docs" / "results.md", ROOT / "benchmarks" / "README.md")
TABLE = re.compile(r"(<!-- benchmark (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_current_tables(page: str) -> str:
    return TABLE.sub(lambda found: f"{found[1]}{stored_table(found[2])}\n{found[3]}", page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
