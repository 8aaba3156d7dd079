"""The leaderboard: runs become entries, entries are verified, and tables and a page are built."""

from missdet.bench.leaderboard.entry import Credit, entry_folders
from missdet.bench.leaderboard.extending import with_earlier_runs
from missdet.bench.leaderboard.other_frameworks import Elsewhere, draft_elsewhere
from missdet.bench.leaderboard.render.building import build, stale_files
from missdet.bench.leaderboard.submitting import draft_runs, write_drafts
from missdet.bench.leaderboard.verifying import verify

__all__ = [
    "Credit",
    "Elsewhere",
    "build",
    "draft_elsewhere",
    "draft_runs",
    "entry_folders",
    "stale_files",
    "verify",
    "with_earlier_runs",
    "write_drafts",
]
