"""What each method is, what it may see, and its settings."""

from dataclasses import asdict

from missdet.bench.config import Table
from missdet.bench.methods.catalogue import is_built_in, parse_chains, with_base
from missdet.bench.methods.loading import method_settings
from missdet.bench.tracks.track import load_track


def describe_methods(methods: str = "all", track: str | None = None) -> list[Table]:
    """The last method of each chain. Settings are its own defaults, or else the track's."""
    loaded = load_track(track) if track else None
    chains = parse_chains(with_base(methods), "source-only", loaded.methods if loaded else {})
    described = {}
    for chain in chains:
        method = chain.methods[-1]
        table = loaded.settings(method.name, {}, is_built_in(method)) if loaded else {}
        settings = method_settings(method, table)
        described[method.name] = {
            "name": method.name,
            **asdict(method.declared),
            "after": None if method.declared.plugin else method.declared.after,
            "file": str(method.file),
            "settings": {name.rstrip("_"): value for name, value in asdict(settings).items()},
        }
    return list(described.values())
