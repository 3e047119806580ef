"""Writes a test's files."""


def written(folder, content, name="log"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
