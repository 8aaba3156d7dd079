"""Where the page's links lead: to the repository, to its docs, and to what an entry names."""

import re
from dataclasses import dataclass
from pathlib import Path

from missdet.splits import InputError

_DOC = re.compile(r"((?<![\w/.-])docs/[\w/-]+\.md)")


@dataclass(frozen=True)
class Links:
    repository: str = ""
    root: str = ""  # what a file's path in the repository is appended to
    docs: frozenset[str] = frozenset()  # the paths that can be linked

    def doc(self, path: str) -> str | None:
        return self.root + path if path in self.docs else None

    def parts(self, text: str) -> list[tuple[str, str | None]]:
        """An entry's text in pieces, each with the address that it links to, if any."""
        if re.fullmatch(r"https?://\S+", text, re.IGNORECASE):
            return [(text, text)]
        return [(piece, self.doc(piece)) for piece in _DOC.split(text) if piece]


def find_links(leaderboard: Path, site: Path | None, repository: str | None) -> Links:
    """To the docs beside `leaderboard`: in `repository`, or on disk from the usual site folder."""
    checkout = leaderboard.resolve().parent
    docs = frozenset(f.relative_to(checkout).as_posix() for f in checkout.glob("docs/**/*.md"))
    if repository is None:
        return Links() if site else Links(root="../../", docs=docs)
    address = repository.rstrip("/").removesuffix(".git")
    if not re.fullmatch(r"https?://[\w.:-]+(/[\w.~-]+)+", address):
        raise InputError(
            "--repository needs a repository's web address, as in https://HOST/OWNER/NAME, "
            "with no password in it."
        )
    return Links(address, f"{address}/blob/HEAD/", docs)
