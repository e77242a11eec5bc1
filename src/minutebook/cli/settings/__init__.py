"""minutebook.toml: finding it, its keys, trusting it and writing a first one."""
