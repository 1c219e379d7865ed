"""Reading arrays, ids, JSON and TOML, whatever they describe."""
